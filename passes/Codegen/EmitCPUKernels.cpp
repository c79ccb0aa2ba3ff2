//===- EmitCPUKernels.cpp - Code for each distinct kernel -----------------===//

#include "dialects/demi/Annotations.h"
#include "passes/Codegen/CPUKernel.h"
#include "passes/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace demi {
#define GEN_PASS_DEF_EMITCPUKERNELS
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static size_t hashContent(FusionOp fusion) {
  llvm::hash_code hash = fusion->hashProperties();
  for (Operation &op : fusion.getBody().front())
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(
                  &op, [](Value value) { return hash_value(value.getType()); },
                  OperationEquivalence::ignoreHashValue,
                  OperationEquivalence::IgnoreLocations));
  return hash;
}

static bool haveSameContent(FusionOp lhs, FusionOp rhs) {
  return lhs.getProperties() == rhs.getProperties() &&
         OperationEquivalence::isRegionEquivalentTo(
             &lhs.getBody(), &rhs.getBody(),
             OperationEquivalence::IgnoreLocations);
}

namespace {
struct EmitCPUKernels : demi::impl::EmitCPUKernelsBase<EmitCPUKernels> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<FusionOp> fusions;
    getOperation().walk([&](FusionOp op) { fusions.push_back(op); });
    auto b = OpBuilder::atBlockEnd(getOperation().getBody());
    auto kernels = b.create<ModuleOp>(b.getUnknownLoc(), "kernels");

    std::unordered_map<size_t, SmallVector<FusionOp, 1>> emitted;
    unsigned count = 0;
    for (FusionOp fusion : fusions) {
      auto &similar = emitted[hashContent(fusion)];
      auto *twin = llvm::find_if(similar, [&](FusionOp other) {
        return haveSameContent(fusion, other);
      });
      if (twin != similar.end()) {
        for (StringRef name : {attr::kernel, attr::tasks})
          fusion->setAttr(name, (*twin)->getAttr(name));
        continue;
      }
      similar.push_back(fusion);
      StringAttr name =
          b.getStringAttr(stringifyEnum(fusion.getSchedule()) + Twine(count++));
      fusion->setAttr(attr::kernel, name);
      fusion->setAttr(attr::tasks, b.getI64IntegerAttr(emitCPUKernel(
                                       fusion, name, lanes, kernels)));
    }
  }
};
} // namespace
