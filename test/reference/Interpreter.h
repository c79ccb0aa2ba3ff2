//===- Interpreter.h - What the ops of the demi dialect mean ----*- C++ -*-===//
//
// Each op is computed by its definition, one element at a time. Nothing here
// shares a formula with the compiler, and nothing here is fast.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_TEST_REFERENCE_INTERPRETER_H
#define DEMI_TEST_REFERENCE_INTERPRETER_H

#include "test/reference/Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <map>
#include <string>

namespace demi::reference {

using Arrays = std::vector<Array>;

enum class Rounding {
  /// Each op rounds its results to their element type.
  ToElementType,
  /// Floats keep all their digits, as finite differences need.
  None,
};

class Interpreter {
public:
  Interpreter(mlir::ModuleOp module, Rounding rounding);

  Arrays call(mlir::func::FuncOp function, const Arrays &arguments);

  /// The current value of each variable, by its symbol.
  std::map<std::string, Array> variables;

private:
  Arrays run(mlir::Block &block, const Arrays &arguments);
  Arrays evaluate(mlir::Operation *op, const Arrays &operands);

  Rounding rounding;
  /// The symbol of dropout's counter, which is 0 if there is none.
  std::string counter;
  std::map<std::string, Array> pendingWrites;
};

} // namespace demi::reference

#endif // DEMI_TEST_REFERENCE_INTERPRETER_H
