//===- SharedStatistics.h - A row's statistics, computed once ---*- C++ -*-===//

#ifndef DEMI_PASSES_FUSION_SHAREDSTATISTICS_H
#define DEMI_PASSES_FUSION_SHAREDSTATISTICS_H

#include "mlir/IR/Block.h"

namespace demi {

/// Where `body` reduces the same long rows twice, as a backward pass does after
/// the forward one, lets the second use the first's result and what follows
/// from it alone. A number for each row costs less to keep than a pass over the
/// row does to repeat. Larger values that are computed twice stay so.
void shareRowStatistics(mlir::Block &body);

} // namespace demi

#endif // DEMI_PASSES_FUSION_SHAREDSTATISTICS_H
