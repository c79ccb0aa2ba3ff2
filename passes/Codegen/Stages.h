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
  /// The results that have one element for each row.
  llvm::SmallVector<unsigned> rowResults;
};

mlir::Value getYielded(ir::FusionOp fusion, unsigned result);

/// What a stage computes at each element, for results and reductions.
llvm::SmallVector<mlir::Value> getSinks(ir::FusionOp fusion,
                                        const Stage &stage);

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_STAGES_H
