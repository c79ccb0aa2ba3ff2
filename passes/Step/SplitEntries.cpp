//===- SplitEntries.cpp - One function for each kind of call --------------===//

#include "dialects/demi/Ops.h"
#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Step/UpdateRule.h"
#include "passes/TrainingStep.h"

namespace demi {
#define GEN_PASS_DEF_SPLITENTRIES
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static void specialize(func::FuncOp function, StringRef kind) {
  bool evaluates = kind == "evaluate" || kind == "predict";
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    if (isa<WriteOp>(op) && kind != "train") {
      op.erase();
    } else if (auto dropout = dyn_cast<DropoutOp>(op); dropout && evaluates) {
      dropout.replaceAllUsesWith(dropout.getInput());
    } else if (auto norm = dyn_cast<BatchNormOp>(op); norm && evaluates) {
      norm.setTraining(false);
    }
  }
  eraseDeadOps(function);
}

/// A training graph's loss is the one result of the entries that need a loss.
/// The others go without it, and without the inputs that only it needs.
static void selectResults(func::FuncOp function, const BitVector &isLoss,
                          bool needsLoss) {
  BitVector unwanted = isLoss;
  if (needsLoss)
    unwanted.flip();
  getReturn(function)->eraseOperands(unwanted);
  (void)function.eraseResults(unwanted);
  if (needsLoss)
    return;
  eraseDeadOps(function);
  BitVector unused;
  for (Value input : function.getArguments())
    unused.push_back(input.use_empty());
  (void)function.eraseArguments(unused);
}

static BitVector findOwnLoss(func::FuncOp function) {
  BitVector isLoss;
  for (unsigned i : llvm::seq(function.getNumResults()))
    isLoss.push_back(function.getResultAttr(i, attr::ownLoss) != nullptr);
  return isLoss;
}

/// A traced module's own loss is an output of this name, which is only for the
/// entries that take a loss.
static void dropTracedLoss(func::FuncOp function) {
  BitVector isLoss;
  for (unsigned i : llvm::seq(function.getNumResults())) {
    auto name = function.getResultAttrOfType<StringAttr>(i, attr::name);
    isLoss.push_back(name && name == "demi::traced_loss");
  }
  if (isLoss.any() && !isLoss.all())
    selectResults(function, isLoss, /*needsLoss=*/false);
}

namespace {
struct SplitEntries : demi::impl::SplitEntriesBase<SplitEntries> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<func::FuncOp> ownSteps;
    bool hasOwnLoss = false;
    for (auto forward :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      auto kinds = forward->getAttrOfType<ArrayAttr>(attr::entries);
      if (!kinds)
        continue;
      forward->removeAttr(attr::entries);
      StringRef variant = forward.getName();
      variant.consume_front("forward");
      BitVector isLoss = findOwnLoss(forward);
      hasOwnLoss |= isLoss.any();
      for (auto kind : kinds.getAsRange<StringAttr>()) {
        func::FuncOp entry = forward.clone();
        entry.setName((kind.getValue() + variant).str());
        entry->setAttr(attr::entry, kind);
        symbols.insert(entry, forward->getIterator());
        specialize(entry, kind);
        bool needsLoss = kind == "train" || kind == "evaluate";
        if (isLoss.none()) {
          if (!needsLoss)
            dropTracedLoss(entry);
          continue;
        }
        selectResults(entry, isLoss, needsLoss);
        if (kind == "train")
          ownSteps.push_back(entry);
      }
      symbols.erase(forward);
    }
    VariableTable variables(getOperation());
    for (func::FuncOp step : ownSteps)
      outlineUpdateRule(step, variables);
    if (hasOwnLoss && ownSteps.empty())
      eraseUpdateRules(getOperation(), /*inlined=*/false);
  }
};
} // namespace
