//===- Backend.h - From the demi dialect to a program -----------*- C++ -*-===//

#ifndef DEMI_COMPILER_BACKEND_H
#define DEMI_COMPILER_BACKEND_H

#include "compiler/Compiler.h"
#include "compiler/StageDump.h"

namespace demi {

/// Decomposes, fuses and plans memory.
void addBackendPasses(mlir::OpPassManager &passes, llvm::StringRef target,
                      const Optimizations &optimizations = {},
                      bool isolateOps = false);

/// Generates code for a module that those passes have run on. The description
/// says FP32 and no loss until the caller knows better. Throws `demi::Error`.
Program emitProgram(mlir::ModuleOp module, llvm::StringRef target,
                    StageDump dump = StageDump(), bool deterministic = false);

} // namespace demi

#endif // DEMI_COMPILER_BACKEND_H
