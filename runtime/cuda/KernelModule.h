//===- KernelModule.h - A program's generated kernels -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_KERNELMODULE_H
#define DEMI_RUNTIME_CUDA_KERNELMODULE_H

#include "runtime/cuda/Operator.h"

namespace demi::cuda {

/// The program's PTX, compiled by the driver for the current context.
class KernelModule {
public:
  explicit KernelModule(const Program &program) { add(load(program)); }

  /// Null for a program with no code.
  static Module load(const Program &program);
  /// Makes it the next `KernelName::module`.
  void add(Module module) { modules.push_back(std::move(module)); }

  /// The operator must not outlive the module.
  std::unique_ptr<Operator> createOperator(const format::KernelT &kernel,
                                           const format::LaunchT &launch) const;

private:
  std::vector<Module> modules;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_KERNELMODULE_H
