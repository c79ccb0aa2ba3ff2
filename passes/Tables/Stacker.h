//===- Stacker.h - Like computations, side by side --------------*- C++ -*-===//

#ifndef DEMI_PASSES_TABLES_STACKER_H
#define DEMI_PASSES_TABLES_STACKER_H

#include "dialects/demi/Tensor.h"

namespace demi {

/// The variable's rows that `op` looks up, in FP32, or null.
mlir::Value findTable(ir::GatherOp op);

/// Whether `op` does the same to each operand of a stack as to one.
bool commutesWithStacking(mlir::Operation *op);

/// Builds `[T, shape...]` of `T` values of one shape. Where these are computed
/// alike, it stacks their operands and computes once, as a vectorizer would.
/// Neighbouring slices thus become one slice, and gathers one `lookup`.
///
/// Each new op stands right after the last of those that it does the work of.
/// The old ones stay, and so may new ones that have no use.
class Stacker {
public:
  explicit Stacker(mlir::MLIRContext *context)
      : b(mlir::UnknownLoc::get(context), context) {}

  /// Null if the values have too little in common.
  mlir::Value tryStack(mlir::ValueRange values, int depth = 0);
  /// With a `concat` as the last resort.
  mlir::Value stack(mlir::ValueRange values);

private:
  void moveAfter(mlir::ValueRange values);
  ir::Tensor repeat(mlir::Value value, int64_t count);
  ir::Tensor concatenate(mlir::ValueRange values);
  ir::Tensor stackSplats(mlir::ValueRange values);
  ir::Tensor stackSlices(mlir::ValueRange values);
  ir::Tensor stackGathers(mlir::ValueRange gathers, mlir::ValueRange results,
                          int depth);
  ir::Tensor stackOps(mlir::ValueRange values, int depth);

  struct Stack {
    llvm::SmallVector<mlir::Value, 0> values;
    mlir::Value result;
  };

  ir::TensorBuilder b;
  /// By the first of the values.
  llvm::DenseMap<mlir::Value, Stack> stacks;
  /// None is stacked twice, or a recurrence would be computed over and over.
  llvm::DenseSet<mlir::Value> taken;
};

} // namespace demi

#endif // DEMI_PASSES_TABLES_STACKER_H
