//===- SinkTransposes.h - Move transposes toward results --------*- C++ -*-===//

#ifndef DEMI_PASSES_SIMPLIFY_SINKTRANSPOSES_H
#define DEMI_PASSES_SIMPLIFY_SINKTRANSPOSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Rewrites `op(transpose(x))` as `transpose(op(x))` wherever `op` allows, in
/// one sweep. A transpose vanishes when it meets its inverse, or a product that
/// can take it as a flag.
void sinkTransposes(mlir::func::FuncOp function);

} // namespace demi

#endif // DEMI_PASSES_SIMPLIFY_SINKTRANSPOSES_H
