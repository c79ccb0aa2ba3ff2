//===- Kernels.h - Changing what a kernel reads and stores ------*- C++ -*-===//

#ifndef DEMI_PASSES_RECOMPUTE_KERNELS_H
#define DEMI_PASSES_RECOMPUTE_KERNELS_H

#include "dialects/demi/Ops.h"

namespace demi {

/// Replaces a row kernel by one that also stores each statistic that it spreads
/// over a row, such as a norm's mean.
void storeRowStatistics(ir::FusionOp kernel);

/// Erases the ops that no result needs, and the inputs that only those read.
void dropUnusedInputs(ir::FusionOp kernel);

/// Drops the results of kernels that nothing reads, and all that only they
/// need, be it whole launches.
void dropUnusedResults(mlir::Block &entry);

} // namespace demi

#endif // DEMI_PASSES_RECOMPUTE_KERNELS_H
