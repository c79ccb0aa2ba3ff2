//===- CpuBackend.h - Runs programs on this processor -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_CPUBACKEND_H
#define DEMI_RUNTIME_CPU_CPUBACKEND_H

#include "runtime/core/Backend.h"

namespace demi::cpu {

/// Refuses a program that needs features which this processor lacks. The back
/// end keeps no reference to `program`.
std::unique_ptr<Backend> createBackend(const Program &program,
                                       const RuntimeOptions &options);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_CPUBACKEND_H
