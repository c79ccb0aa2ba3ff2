//===- PlanMemory.cpp - A fixed place for every tensor --------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Distribute/Annotations.h"
#include "passes/Entry.h"
#include "passes/Memory/ArenaAllocator.h"
#include "passes/Memory/LaunchOrder.h"
#include "passes/Memory/ScratchPlan.h"
#include "passes/Passes.h"

#include <map>

namespace demi {
#define GEN_PASS_DEF_PLANMEMORY
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Gives each variable its offset, and returns the bytes that they need.
static int64_t planState(ModuleOp module, const VariableTable &variables,
                         bool gpu) {
  Builder b(module);
  auto place = [&](VariableOp variable, int64_t offset) {
    variable->setAttr(attr::offset, b.getI64IntegerAttr(offset));
  };
  // Accumulators come late, so that a runtime can leave them out. Shards come
  // last, and those for different numbers of ranks share their place.
  auto ordered = llvm::to_vector(module.getOps<VariableOp>());
  llvm::stable_sort(ordered, [](VariableOp lhs, VariableOp rhs) {
    return std::pair(getRanks(lhs), lhs.getRole() == Role::Accumulator) <
           std::pair(getRanks(rhs), rhs.getRole() == Role::Accumulator);
  });
  std::map<int64_t, ArenaAllocator> arenas;
  ArenaAllocator &common = arenas.emplace(0, getAlignment(gpu)).first->second;
  int64_t bytes = 0;
  for (VariableOp variable : ordered) {
    if (variable->hasAttr(attr::holder)) {
      place(variable, 0);
    } else if (!getBucket(variable)) {
      ArenaAllocator &arena =
          arenas.try_emplace(getRanks(variable), common).first->second;
      place(variable, arena.allocate(bytesOf(variable.getType())));
      bytes = std::max(bytes, arena.size());
    }
  }
  for (VariableOp member : ordered) {
    if (!getBucket(member))
      continue;
    VariableOp bucket = variables.lookup(getBucket(member));
    place(member, bucket->getAttrOfType<IntegerAttr>(attr::offset).getInt() +
                      bytesOf(member.getType().clone({getStart(member)})));
  }
  return bytes;
}

namespace {
struct PlanMemory : demi::impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    VariableTable variables(module);
    int64_t scratchBytes = 0;
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      for (ConstantOp op : llvm::to_vector(function.getOps<ConstantOp>())) {
        op.replaceAllUsesWith(TensorBuilder(op)
                                  .read(variables.getConstant(op.getValue()))
                                  .value());
        op.erase();
      }
      // A GPU overlaps these products with the rest of the backward pass.
      if (!gpu && getEntryKind(function) == "train")
        deferGradients(function, variables);
      scratchBytes =
          std::max(scratchBytes, planScratch(function, variables, gpu));
    }

    Builder b(module);
    module->setAttr(attr::stateBytes,
                    b.getI64IntegerAttr(planState(module, variables, gpu)));
    module->setAttr(attr::scratchBytes, b.getI64IntegerAttr(scratchBytes));
  }
};
} // namespace
