//===- GPURewrites.h - What helps fusion on a GPU ---------------*- C++ -*-===//

#ifndef DEMI_PASSES_FUSION_GPUREWRITES_H
#define DEMI_PASSES_FUSION_GPUREWRITES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Rewrites that let fusion make fewer and lighter kernels, within the limits
/// of a launch. They look for composites, and so come before decomposition.
void rewriteForGPU(mlir::func::FuncOp function);

} // namespace demi

#endif // DEMI_PASSES_FUSION_GPUREWRITES_H
