//===- StopSignals.h - Turns SIGINT and SIGTERM into requests ---*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_STOPSIGNALS_H
#define DEMI_RUNTIME_CLI_STOPSIGNALS_H

#include "runtime/format/Error.h"

#include <string>

namespace demi {

/// While one exists, the first such signal is only noted. The second ends the
/// process.
class StopSignals {
public:
  StopSignals();
  StopSignals(const StopSignals &) = delete;
  StopSignals &operator=(const StopSignals &) = delete;
  ~StopSignals();

  /// The signal that has come, or 0.
  static int caught();
};

/// A run has stopped as a signal asked.
class Interruption : public Error {
public:
  Interruption(int signal, const std::string &message)
      : Error(message), signal(signal) {}

  /// Dies of the signal, so that a shell's loop or a scheduler sees what it
  /// would have seen with no handler.
  [[noreturn]] void endProcess() const;

private:
  int signal;
};

} // namespace demi

#endif // DEMI_RUNTIME_CLI_STOPSIGNALS_H
