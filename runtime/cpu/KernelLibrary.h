//===- KernelLibrary.h - A program's generated code, loaded -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_KERNELLIBRARY_H
#define DEMI_RUNTIME_CPU_KERNELLIBRARY_H

#include "runtime/cpu/Operator.h"
#include "runtime/format/FileDescriptor.h"

namespace demi::cpu {

/// Loads the code from memory, so it needs no folder to write to.
class KernelLibrary {
public:
  /// Throws `demi::Error` if the code does not load.
  explicit KernelLibrary(const Program &program);
  ~KernelLibrary();

  /// The operator must not outlive the library.
  std::unique_ptr<Operator> createOperator(const format::KernelT &kernel) const;

private:
  FileDescriptor file;
  std::string path;
  void *handle = nullptr;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_KERNELLIBRARY_H
