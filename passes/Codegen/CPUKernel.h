//===- CPUKernel.h - The loops of a kernel on the CPU -----------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_CPUKERNEL_H
#define DEMI_PASSES_CODEGEN_CPUKERNEL_H

#include "dialects/demi/Ops.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// Appends `void name(void *const *buffers, int64_t begin, int64_t end)` to
/// `kernels`, and returns its number of tasks.
int64_t emitCPUKernel(ir::FusionOp fusion, llvm::StringRef name, int64_t lanes,
                      mlir::ModuleOp kernels);

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_CPUKERNEL_H
