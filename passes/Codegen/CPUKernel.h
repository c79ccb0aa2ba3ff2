//===- CPUKernel.h - The loops of a kernel on the CPU -----------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_CPUKERNEL_H
#define DEMI_PASSES_CODEGEN_CPUKERNEL_H

#include "dialects/demi/Ops.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// Appends `void name(void *const *buffers, int64_t begin, int64_t end)` to
/// `kernels`, and returns its number of tasks. If `streams` is not 0, the
/// function is private and takes that many more arguments, and the stream of
/// each `random` says which of them holds the real one.
int64_t emitCPUKernel(ir::FusionOp fusion, llvm::StringRef name, int64_t lanes,
                      mlir::ModuleOp kernels, size_t streams = 0);

/// Writes, just after such a function, a kernel that calls it with `streams`.
void emitCPUCall(mlir::Operation *callee, llvm::StringRef name,
                 llvm::ArrayRef<uint64_t> streams);

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_CPUKERNEL_H
