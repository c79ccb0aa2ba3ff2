//===- KernelModule.h - A program's generated kernels -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_KERNELMODULE_H
#define DEMI_RUNTIME_CUDA_KERNELMODULE_H

#include "runtime/cuda/Operator.h"

namespace demi::cuda {

/// The program's PTX, compiled by the driver for the current context.
class KernelModule {
public:
  explicit KernelModule(const Program &program);

  /// The operator must not outlive the module.
  std::unique_ptr<Operator> createOperator(const format::KernelT &kernel,
                                           const format::LaunchT &launch) const;

private:
  Module module;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_KERNELMODULE_H
