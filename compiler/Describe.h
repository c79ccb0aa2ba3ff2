//===- Describe.h - From planned IR to a program ----------------*- C++ -*-===//

#ifndef DEMI_COMPILER_DESCRIBE_H
#define DEMI_COMPILER_DESCRIBE_H

#include "runtime/format/Program.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// The variables and entries of a module whose memory is planned and whose
/// fusions have kernels. The program has no code yet.
Program describeProgram(mlir::ModuleOp module);

/// Returns where in the program's data `bytes` now start.
uint64_t appendData(Program &program, llvm::ArrayRef<char> bytes);

} // namespace demi

#endif // DEMI_COMPILER_DESCRIBE_H
