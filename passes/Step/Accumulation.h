//===- Accumulation.h - One step over several batches -----------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_ACCUMULATION_H
#define DEMI_PASSES_STEP_ACCUMULATION_H

#include "dialects/demi/Tensor.h"
#include "dialects/demi/VariableTable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace demi {

/// Marks an accumulator that carries a value of the last batch to a training
/// graph's own optimizer.
inline constexpr llvm::StringLiteral carriedAttr = "demi.carried";

/// What the forward and backward passes of a step have found.
struct Findings {
  using ByVariable = llvm::MapVector<ir::VariableOp, mlir::Value>;

  /// Takes the outputs and the writes out of a `train` entry.
  static Findings takeFrom(mlir::func::FuncOp step, ir::TensorBuilder &b,
                           const ir::VariableTable &variables);

  /// A mean, and how many terms it has.
  ir::Tensor loss, count;
  /// Of the scaled loss: its mean or, if `areSums`, the sum of its terms.
  ByVariable gradients;
  bool areSums = false;
  /// Other ranks have the rest of the gradients.
  bool areShards = false;
  /// The new values of what changes without a gradient.
  ByVariable statistics;
};

/// The variables in which `accumulate` entries leave their findings. Nothing
/// else changes until the `update` entry has checked the whole step.
class Accumulators {
public:
  explicit Accumulators(ir::VariableTable &variables);

  /// Turns a `train` entry into an `accumulate` entry.
  void gatherFrom(mlir::func::FuncOp step);
  /// Takes up the statistics of entries that an earlier pass has turned.
  void adoptStatistics(mlir::ModuleOp module);
  /// The scalars that must be summed over ranks, as the gradients are.
  std::array<ir::VariableOp, 2> getTotals() const { return {count, lossSum}; }
  /// What the entries have gathered.
  Findings read(ir::TensorBuilder &b) const;
  /// Call it after the last use of what `read` gave, to clear in place.
  void clear(ir::TensorBuilder &b) const;

private:
  ir::VariableTable &variables;
  ir::VariableOp batches, count, lossSum;
  /// By the variable that each goes with.
  llvm::MapVector<ir::VariableOp, ir::VariableOp> gradients, statistics;
};

} // namespace demi

#endif // DEMI_PASSES_STEP_ACCUMULATION_H
