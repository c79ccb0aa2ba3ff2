//===- Stages.h - The passes of a kernel over a row -------------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_STAGES_H
#define DEMI_PASSES_CODEGEN_STAGES_H

#include "dialects/demi/Ops.h"

namespace demi {

/// One pass over a row. It can read the row reductions of the stages before it.
struct Stage {
  llvm::SmallVector<ir::BlockReduceOp> rowReductions;
  /// By their number among the fusion's results: those that have an element for
  /// each one visited, and the reductions down columns.
  llvm::SmallVector<unsigned> elementResults, columnResults;
  /// FP32 values that a later stage reads from a buffer on the stack.
  llvm::SmallVector<mlir::Value> kept;
};

struct Stages {
  explicit Stages(ir::FusionOp fusion);

  llvm::SmallVector<Stage, 1> passes;
  /// The results that have one element for each row or, in a column kernel,
  /// for each sum.
  llvm::SmallVector<unsigned> epilogueResults;
};

/// `count` things, in tiles of `size` of which the last may be short.
struct Tiles {
  int64_t count = 1, size = 1;
  int64_t number() const { return llvm::divideCeilSigned(count, size); }
};

/// The tiles of one batch's rows that have a partial sum each, if the kernel
/// reduces down columns. Whoever walks a tile owns that sum.
std::optional<Tiles> getReducedRows(ir::FusionOp fusion);

/// "map", "row" or "column" for a fusion, and otherwise "pool" or "scatter".
llvm::StringRef getScheduleName(mlir::Operation *launch);

mlir::Value getYielded(ir::FusionOp fusion, unsigned result);

/// What a stage computes at each element, for results and reductions.
llvm::SmallVector<mlir::Value> getSinks(ir::FusionOp fusion,
                                        const Stage &stage);

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_STAGES_H
