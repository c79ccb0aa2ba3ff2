//===- CPUTiling.h - How a kernel is cut into tasks -------------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_CPUTILING_H
#define DEMI_PASSES_CODEGEN_CPUTILING_H

#include "passes/Codegen/Stages.h"

namespace demi {

/// A smaller tensor is likely to be in a cache.
inline constexpr int64_t leastPrefetchedElements = 1 << 17;

/// A task is one tile of each kind, within one batch.
struct CPUTiling {
  CPUTiling(ir::FusionOp fusion, const Stages &stages, int64_t registerLanes);

  int64_t tasks() const {
    return batches * rows.number() * segments.number() * vectors.number();
  }

  int64_t batches = 1;
  /// The rows of a batch, the segments of a row and the whole vectors of a
  /// segment. The last is 1 where a segment is shorter than a vector.
  Tiles rows, segments, vectors;
  int64_t segment;
  /// Of a whole vector, which may take several of the processor's registers.
  int64_t lanes;
  /// How many elements ahead a map prefetches, in whole segments; 0 if not.
  int64_t lookahead = 0;
  /// Whether a row's second stage prefetches for the next row's first.
  bool prefetchesNextRow = false;
};

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_CPUTILING_H
