//===- EmitKernels.cpp - Code for each distinct kernel --------------------===//

#include "dialects/demi/Annotations.h"
#include "passes/Codegen/CPUKernel.h"
#include "passes/Codegen/GPUKernel.h"
#include "passes/Codegen/Stages.h"
#include "passes/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace demi {
#define GEN_PASS_DEF_EMITCPUKERNELS
#define GEN_PASS_DEF_EMITGPUKERNELS
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static size_t hashContent(Operation *launch) {
  llvm::hash_code hash = launch->hashProperties();
  if (auto fusion = dyn_cast<FusionOp>(launch))
    for (Operation &op : fusion.getBody().front())
      hash = llvm::hash_combine(
          hash,
          OperationEquivalence::computeHash(
              &op, [](Value value) { return hash_value(value.getType()); },
              OperationEquivalence::ignoreHashValue,
              OperationEquivalence::IgnoreLocations));
  return hash;
}

static bool haveSameContent(Operation *lhs, Operation *rhs) {
  return lhs->getName() == rhs->getName() &&
         lhs->getName().compareOpProperties(lhs->getPropertiesStorage(),
                                            rhs->getPropertiesStorage()) &&
         llvm::equal(lhs->getOperandTypes(), rhs->getOperandTypes()) &&
         llvm::equal(lhs->getResultTypes(), rhs->getResultTypes()) &&
         (!isa<FusionOp>(lhs) || OperationEquivalence::isRegionEquivalentTo(
                                     &lhs->getRegion(0), &rhs->getRegion(0),
                                     OperationEquivalence::IgnoreLocations));
}

/// Names the kernel of each launch that is one of `Ops`, and has `emit` write
/// and annotate the first of those that are alike.
template <typename... Ops>
static void emitDistinct(ModuleOp module, StringRef prefix,
                         function_ref<void(Operation *, StringRef)> emit) {
  std::unordered_map<size_t, SmallVector<Operation *, 1>> emitted;
  unsigned count = 0;
  for (auto function : module.getOps<func::FuncOp>()) {
    for (Operation &launch : function.front()) {
      if (!isa<Ops...>(launch))
        continue;
      auto &similar = emitted[hashContent(&launch)];
      auto *twin = llvm::find_if(similar, [&](Operation *other) {
        return haveSameContent(&launch, other);
      });
      if (twin != similar.end()) {
        for (StringRef name : {attr::kernel, attr::tasks, attr::threads})
          if (Attribute value = (*twin)->getAttr(name))
            launch.setAttr(name, value);
        continue;
      }
      similar.push_back(&launch);
      auto name =
          StringAttr::get(module.getContext(),
                          prefix + getScheduleName(&launch) + Twine(count++));
      launch.setAttr(attr::kernel, name);
      emit(&launch, name);
    }
  }
}

/// Numbers the streams of a fusion from 0, and returns what they were.
static SmallVector<uint64_t> takeStreams(FusionOp fusion) {
  SmallVector<uint64_t> streams;
  for (RandomOp random : fusion.getBody().getOps<RandomOp>()) {
    if (!llvm::is_contained(streams, random.getStream()))
      streams.push_back(random.getStream());
    random.setStream(llvm::find(streams, random.getStream()) - streams.begin());
  }
  return streams;
}

namespace {
/// Each layer's dropout has its own stream, and is otherwise like the others.
/// Kernels that differ only so call one function, which LLVM compiles once.
class CPUKernelWriter {
public:
  CPUKernelWriter(ModuleOp kernels, int64_t lanes)
      : kernels(kernels), lanes(lanes) {}

  /// Returns the number of tasks.
  int64_t emit(FusionOp fusion, StringRef name) {
    if (fusion.getBody().getOps<RandomOp>().empty())
      return emitCPUKernel(fusion, name, lanes, kernels);
    OwningOpRef<FusionOp> form = fusion.clone();
    SmallVector<uint64_t> streams = takeStreams(*form);
    auto *twin = llvm::find_if(shared, [&](const SharedCode &code) {
      return haveSameContent(*form, *code.form);
    });
    if (twin == shared.end()) {
      int64_t tasks = emitCPUKernel(*form, (name + "_shared").str(), lanes,
                                    kernels, streams.size());
      shared.push_back({std::move(form), &kernels.getBody()->back(), tasks});
      twin = &shared.back();
    }
    emitCPUCall(twin->function, name, streams);
    return twin->tasks;
  }

private:
  struct SharedCode {
    OwningOpRef<FusionOp> form;
    Operation *function;
    int64_t tasks;
  };

  ModuleOp kernels;
  int64_t lanes;
  SmallVector<SharedCode> shared;
};

struct EmitCPUKernels : demi::impl::EmitCPUKernelsBase<EmitCPUKernels> {
  using Base::Base;

  void runOnOperation() override {
    auto b = OpBuilder::atBlockEnd(getOperation().getBody());
    CPUKernelWriter writer(b.create<ModuleOp>(b.getUnknownLoc(), "kernels"),
                           lanes);
    emitDistinct<FusionOp>(
        getOperation(), "", [&](Operation *op, StringRef name) {
          int64_t tasks = writer.emit(cast<FusionOp>(op), name);
          op->setAttr(attr::tasks, b.getI64IntegerAttr(tasks));
        });
  }
};

struct EmitGPUKernels : demi::impl::EmitGPUKernelsBase<EmitGPUKernels> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    ThreadBuilder::addDialects(registry);
  }

  void runOnOperation() override {
    Block *kernels = ThreadBuilder::createModule(getOperation());
    // Profilers and sanitizers list these among the libraries' kernels.
    emitDistinct<FusionOp, PoolOp, PoolGradOp, ScatterAddOp, LookupOp,
                 NumberRowsOp>(
        getOperation(), "demi_", [&](Operation *op, StringRef name) {
          ThreadBuilder b(op, name, kernels, architecture);
          Grid grid =
              TypeSwitch<Operation *, Grid>(op)
                  .Case<FusionOp, PoolOp, PoolGradOp, LookupOp, NumberRowsOp>(
                      [&](auto launch) { return emitGPUKernel(b, launch); })
                  .Case([&](ScatterAddOp scatter) {
                    return emitGPUKernel(b, scatter, deterministic);
                  });
          op->setAttr(attr::tasks, b.getI64IntegerAttr(grid.blocks));
          op->setAttr(attr::threads, b.getI64IntegerAttr(grid.threads));
        });
  }
};
} // namespace
