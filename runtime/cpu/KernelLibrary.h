//===- KernelLibrary.h - A program's generated code, loaded -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_KERNELLIBRARY_H
#define DEMI_RUNTIME_CPU_KERNELLIBRARY_H

#include "runtime/cpu/KernelRun.h"
#include "runtime/cpu/Operator.h"

namespace demi::cpu {

/// Loads the code from memory, so it needs no folder to write to.
class KernelLibrary {
public:
  explicit KernelLibrary(const Program &program) { add(program); }

  /// Loads the code of the next `KernelName::module`. Throws `demi::Error` if
  /// it does not load.
  void add(const Program &program);
  /// Neither the function nor the operator may outlive the library.
  KernelFunction find(const format::KernelT &kernel) const;
  std::unique_ptr<Operator> createOperator(const format::KernelT &kernel) const;

private:
  struct Unload {
    void operator()(void *handle) const;
  };

  /// Null for a program with no code.
  std::vector<std::unique_ptr<void, Unload>> modules;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_KERNELLIBRARY_H
