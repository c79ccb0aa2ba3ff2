//===- SplitEntries.cpp - One function for each kind of call --------------===//

#include "dialects/demi/Ops.h"
#include "passes/Entry.h"
#include "passes/Passes.h"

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

namespace {
struct SplitEntries : demi::impl::SplitEntriesBase<SplitEntries> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto forward :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      auto kinds = forward->getAttrOfType<ArrayAttr>(attr::entries);
      if (!kinds)
        continue;
      forward->removeAttr(attr::entries);
      StringRef variant = forward.getName();
      variant.consume_front("forward");
      for (auto kind : kinds.getAsRange<StringAttr>()) {
        func::FuncOp entry = forward.clone();
        entry.setName((kind.getValue() + variant).str());
        entry->setAttr(attr::entry, kind);
        symbols.insert(entry, forward->getIterator());
        specialize(entry, kind);
      }
      symbols.erase(forward);
    }
  }
};
} // namespace
