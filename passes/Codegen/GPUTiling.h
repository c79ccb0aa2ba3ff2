//===- GPUTiling.h - How a kernel is spread over threads --------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_GPUTILING_H
#define DEMI_PASSES_CODEGEN_GPUTILING_H

#include "passes/Codegen/Stages.h"
#include "passes/Codegen/ThreadBuilder.h"

namespace demi {

/// A block takes one tile of rows and one of columns, within one batch. Its
/// threads stand `width` along a row, so that a warp's accesses coalesce, and
/// `height` rows deep.
struct GPUTiling {
  explicit GPUTiling(ir::FusionOp fusion);

  Grid getGrid() const {
    return {batches * rows.number() * vectors.number(), width * height};
  }
  /// Whether a row is too long for registers, so that each stage loads it anew.
  bool isStreamed() const { return width * slots < vectors.size; }

  /// The elements of a vector. They divide a row.
  int64_t lanes;
  int64_t width = 1, height = 1;
  /// A thread has `slots` vectors in each of `depth` rows in flight at once.
  int64_t slots = 1, depth = 1;
  int64_t batches;
  /// The rows of a batch, and the vectors of a row.
  Tiles rows, vectors;

private:
  void tileMap(int64_t inFlight);
  void tileRows(int64_t inFlight, bool reducesColumns);
  void tileColumns(int64_t inFlight);
};

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_GPUTILING_H
