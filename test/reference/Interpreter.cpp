//===- Interpreter.cpp - Calls, variables and fusions ---------------------===//

#include "runtime/format/Controls.h"
#include "test/reference/Semantics.h"

#include <stdexcept>

using namespace mlir;
using namespace demi::ir;

namespace demi::reference {

Interpreter::Interpreter(ModuleOp module, Rounding rounding)
    : rounding(rounding) {
  for (VariableOp variable : module.getOps<VariableOp>()) {
    std::string symbol = variable.getSymName().str();
    variables[symbol] =
        variable.getInitialAttr()
            ? Array(variable.getInitialAttr())
            : Array(cast<ShapedType>(variable.getType()).getShape());
    if (variable.getRole() == Role::Control &&
        variable.getLabel() == StringRef(control::randomCounter))
      counter = symbol;
  }
}

Arrays Interpreter::call(func::FuncOp function, const Arrays &arguments) {
  Arrays results = run(function.front(), arguments);
  for (auto &[symbol, value] : std::exchange(pendingWrites, {}))
    variables.at(symbol) = std::move(value);
  return results;
}

Arrays Interpreter::run(Block &block, const Arrays &arguments) {
  DenseMap<Value, Array> values;
  for (auto [argument, array] : llvm::zip(block.getArguments(), arguments))
    values[argument] = array;
  auto operandsOf = [&](Operation *op) {
    Arrays operands;
    for (Value operand : op->getOperands())
      operands.push_back(values.at(operand));
    return operands;
  };

  for (Operation &op : block.without_terminator()) {
    Arrays results = evaluate(&op, operandsOf(&op));
    if (results.size() != op.getNumResults())
      throw std::logic_error("cannot interpret " +
                             op.getName().getStringRef().str());
    for (auto [result, array] : llvm::zip(op.getResults(), results)) {
      if (rounding == Rounding::ToElementType)
        for (Number &x : array.values)
          x = roundTo(elementTypeOf(result), x);
      values[result] = std::move(array);
    }
  }
  return operandsOf(block.getTerminator());
}

Arrays Interpreter::evaluate(Operation *op, const Arrays &operands) {
  if (auto read = dyn_cast<ReadOp>(op))
    return {variables.at(read.getVariable().str())};
  if (auto write = dyn_cast<WriteOp>(op)) {
    pendingWrites[write.getVariable().str()] = operands[0];
    return {};
  }
  if (auto fusion = dyn_cast<FusionOp>(op))
    return run(fusion.getBody().front(), operands);
  if (op->hasTrait<LibraryCall>())
    return evaluateLibraryCall(op, operands);
  if (Arrays results = evaluatePrimitive(op, operands); !results.empty())
    return results;
  Number count = counter.empty() ? 0 : variables.at(counter)[0];
  return evaluateComposite(op, operands, static_cast<int64_t>(count));
}

} // namespace demi::reference
