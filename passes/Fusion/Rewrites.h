//===- Rewrites.h - What helps fusion ---------------------------*- C++ -*-===//

#ifndef DEMI_PASSES_FUSION_REWRITES_H
#define DEMI_PASSES_FUSION_REWRITES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Rewrites that let fusion make fewer and lighter kernels, within the limits
/// of a launch. They look for composites, and so come before decomposition.
void rewriteForFusion(mlir::func::FuncOp function, bool gpu);

} // namespace demi

#endif // DEMI_PASSES_FUSION_REWRITES_H
