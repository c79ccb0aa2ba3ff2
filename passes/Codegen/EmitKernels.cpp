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

namespace {
struct EmitCPUKernels : demi::impl::EmitCPUKernelsBase<EmitCPUKernels> {
  using Base::Base;

  void runOnOperation() override {
    auto b = OpBuilder::atBlockEnd(getOperation().getBody());
    auto kernels = b.create<ModuleOp>(b.getUnknownLoc(), "kernels");
    emitDistinct<FusionOp>(
        getOperation(), "", [&](Operation *op, StringRef name) {
          int64_t tasks =
              emitCPUKernel(cast<FusionOp>(op), name, lanes, kernels);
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
