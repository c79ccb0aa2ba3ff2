//===- Evaluator.h - Computing values at compile time -----------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_EVALUATOR_H
#define DEMI_PASSES_LOWER_EVALUATOR_H

#include "dialects/demi/VariableTable.h"
#include "passes/Lower/Literal.h"

#include <memory>

namespace demi::lower {

/// Evaluates the primitive ops of the demi dialect, on demand and once each.
/// Folding here, and not in the onnx dialect, gives each ONNX op one
/// definition: its lowering. No op may be erased while an evaluator is in use.
class Evaluator {
public:
  /// The most elements that one result may store.
  static constexpr int64_t maxElements = 1 << 20;

  explicit Evaluator(const ir::VariableTable &variables)
      : variables(variables) {}

  /// Null if `value` depends on an argument or on a variable that is not
  /// frozen, or would be too large.
  const Literal *evaluate(mlir::Value value);

private:
  std::optional<Literal> compute(mlir::Operation *op);

  const ir::VariableTable &variables;
  llvm::DenseMap<mlir::Value, std::unique_ptr<Literal>> results;
  /// The elements that large results may still store, all together.
  int64_t budget = 32 * maxElements;
};

/// Erases the ops of `block` that have no effect and whose results are unused.
void eraseDeadOps(mlir::Block &block);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_EVALUATOR_H
