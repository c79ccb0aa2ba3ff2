//===- KernelModule.h - The kernels of one file of LLVM IR ------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_SIMULATOR_KERNELMODULE_H
#define DEMI_TEST_STANDIN_SIMULATOR_KERNELMODULE_H

#include "test/standin/simulator/Kernel.h"

#include <memory>

namespace demi::standin {

/// Functions throw `Violation`.
class KernelModule {
public:
  /// Takes the text of the IR that NVPTX was given.
  explicit KernelModule(const std::string &text);
  ~KernelModule();

  /// Null if there is none. It has no `entry` until it is compiled.
  const Kernel *find(const std::string &name);
  /// Does nothing the second time.
  void compile(const Kernel &kernel);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_SIMULATOR_KERNELMODULE_H
