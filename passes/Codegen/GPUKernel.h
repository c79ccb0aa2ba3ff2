//===- GPUKernel.h - The kernels of a GPU -----------------------*- C++ -*-===//
//
// Each function fills in the kernel that `b` has started for that op, and
// returns the grid to launch it on.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_CODEGEN_GPUKERNEL_H
#define DEMI_PASSES_CODEGEN_GPUKERNEL_H

#include "passes/Codegen/ThreadBuilder.h"

namespace demi {

Grid emitGPUKernel(ThreadBuilder &b, ir::FusionOp op);
Grid emitGPUKernel(ThreadBuilder &b, ir::PoolOp op);
Grid emitGPUKernel(ThreadBuilder &b, ir::PoolGradOp op);
/// The kernel adds to its result, which must start as zeros. If it `isOrdered`,
/// it does so in the order of the indices, and with no atomics.
Grid emitGPUKernel(ThreadBuilder &b, ir::ScatterAddOp op, bool isOrdered);
Grid emitGPUKernel(ThreadBuilder &b, ir::LookupOp op);
/// The results must start as zeros. A row gets the number of its last use.
Grid emitGPUKernel(ThreadBuilder &b, ir::NumberRowsOp op);

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_GPUKERNEL_H
