//===- Launches.h - What all back ends ask of a launch ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_LAUNCHES_H
#define DEMI_RUNTIME_CORE_LAUNCHES_H

#include "runtime/format/Error.h"
#include "runtime/format/Program.h"

#include <string>

namespace demi {

/// A kernel of the program that was loaded, whose module is 0, or of one that
/// extended it. Their symbols may be equal, and their code not.
struct KernelName {
  static KernelName parse(const std::string &spelling);
  /// For `Kernel::symbol`.
  std::string spell() const { return symbol + "@" + std::to_string(module); }

  size_t module = 0;
  std::string symbol;
};

/// The same for launches that differ only in where their buffers lie.
std::string operatorKey(format::LaunchT launch);

/// Throws a `demi::Error` that names the launch, its node and `cause`.
[[noreturn]] void failToRun(const format::LaunchT &launch, const char *cause);

/// Calls `action`, and lays any failure to the launch.
template <typename Action>
void blaming(const format::LaunchT &launch, const Action &action) {
  try {
    action();
  } catch (const std::exception &error) {
    failToRun(launch, error.what());
  }
}

} // namespace demi

#endif // DEMI_RUNTIME_CORE_LAUNCHES_H
