//===- MachineCode.h - From vector loops to x86 -----------------*- C++ -*-===//

#ifndef DEMI_COMPILER_MACHINECODE_H
#define DEMI_COMPILER_MACHINECODE_H

#include "compiler/Target.h"

#include "mlir/IR/BuiltinOps.h"

#include <string>
#include <vector>

namespace demi {

/// The functions that `demi-emit-cpu-kernels` wrote, as ELF object files. This
/// uses up `kernels`. Throws `demi::Error`.
std::vector<std::string> compileKernels(mlir::ModuleOp kernels,
                                        const Target &target);

} // namespace demi

#endif // DEMI_COMPILER_MACHINECODE_H
