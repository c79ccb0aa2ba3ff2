//===- CudaBackend.h - Runs programs on an NVIDIA GPU -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_CUDABACKEND_H
#define DEMI_RUNTIME_CUDA_CUDABACKEND_H

#include "runtime/Runtime.h"
#include "runtime/core/Backend.h"

namespace demi::cuda {

/// 90 for an sm_90 GPU. Throws a `demi::Error` that says what is missing.
int findArchitecture(int device);

/// Refuses a program that this machine lacks the driver, the GPU, a library or
/// the memory for. The back end keeps no reference to `program`.
std::unique_ptr<Backend> createBackend(const Program &program,
                                       const RuntimeOptions &options);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_CUDABACKEND_H
