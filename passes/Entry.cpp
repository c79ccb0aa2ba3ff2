//===- Entry.cpp - Functions that the runtime can call --------------------===//

#include "passes/Entry.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

using namespace mlir;
using namespace demi::ir;

StringRef demi::getEntryKind(func::FuncOp function) {
  auto kind = function->getAttrOfType<StringAttr>(attr::entry);
  return kind ? kind.getValue() : "";
}

SmallVector<func::FuncOp> demi::getEntries(ModuleOp module,
                                           ArrayRef<StringRef> kinds) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
        return llvm::is_contained(kinds, getEntryKind(function));
      });
}

func::ReturnOp demi::getReturn(func::FuncOp function) {
  return cast<func::ReturnOp>(function.front().getTerminator());
}

Value demi::findResult(func::FuncOp function, StringRef name) {
  for (auto [index, value] : llvm::enumerate(getReturn(function).getOperands()))
    if (auto own = function.getResultAttrOfType<StringAttr>(index, attr::name))
      if (own == name)
        return value;
  return nullptr;
}

void demi::appendResults(func::FuncOp function, ValueRange values,
                         ArrayRef<DictionaryAttr> attributes) {
  getReturn(function).getOperandsMutable().append(values);
  SmallVector<unsigned> places(values.size(), function.getNumResults());
  (void)function.insertResults(places, values.getTypes(), attributes);
}

void demi::appendResult(func::FuncOp function, Value value, StringRef name) {
  Builder b(function);
  appendResults(function, value,
                b.getDictionaryAttr({{attr::name, b.getStringAttr(name)}}));
}

void demi::eraseOutputs(func::FuncOp function) {
  BitVector outputs(function.getNumResults());
  for (unsigned i : llvm::seq(function.getNumResults()))
    outputs[i] = !function.getResultAttr(i, attr::indexCheck);
  getReturn(function)->eraseOperands(outputs);
  (void)function.eraseResults(outputs);
}

void demi::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}
