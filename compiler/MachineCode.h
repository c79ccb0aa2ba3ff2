//===- MachineCode.h - From kernels to x86 or PTX ---------------*- C++ -*-===//
//
// These take the kernels out of their block, and throw `demi::Error`.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_MACHINECODE_H
#define DEMI_COMPILER_MACHINECODE_H

#include "compiler/StageDump.h"
#include "compiler/Target.h"

namespace demi {

/// What the functions below load, which a pass must ask for beforehand.
void addMachineCodeDialects(mlir::DialectRegistry &registry);

/// ELF objects that together define what `demi-emit-cpu-kernels` wrote.
std::vector<std::string> compileToObjects(mlir::Block &kernels,
                                          const Target &target);

/// One module with what `demi-emit-gpu-kernels` wrote. `dump` gets it as
/// `kernels.ptx`, and the LLVM IR that it was made from as `kernels.ll`.
std::string compileToPTX(mlir::Block &kernels, const Target &target,
                         StageDump &dump);

} // namespace demi

#endif // DEMI_COMPILER_MACHINECODE_H
