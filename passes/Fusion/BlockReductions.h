//===- BlockReductions.h - Reductions that kernels can run ------*- C++ -*-===//

#ifndef DEMI_PASSES_FUSION_BLOCKREDUCTIONS_H
#define DEMI_PASSES_FUSION_BLOCKREDUCTIONS_H

#include "dialects/demi/Tensor.h"

namespace demi {

/// The same result as `op`, from `block_reduce`s that have enough tasks for
/// many threads. The blocks depend on the shape alone, so the sum does not
/// depend on the number of threads, and reductions of one shape can share a
/// kernel.
ir::Tensor reduceInBlocks(ir::TensorBuilder &builder, ir::ReduceOp op,
                          bool gpu);

} // namespace demi

#endif // DEMI_PASSES_FUSION_BLOCKREDUCTIONS_H
