//===- Process.h - A command, alone or as one of several ranks --*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_PROCESS_H
#define DEMI_RUNTIME_CLI_PROCESS_H

#include "runtime/cli/StopSignals.h"
#include "runtime/ranks/Job.h"

namespace demi {

/// Sees to it that a job speaks with one voice, and ends as one.
class Process {
public:
  /// Mutes `std::cout` and `std::cerr` on all ranks but the first.
  Process();

  /// Null if this process is alone, which needs no MPI.
  std::shared_ptr<Communicator> joinRanks();
  /// For work that ranks cannot share, as in a sweep: it gives this process its
  /// voice back.
  void workAlone();

  /// These two return the exit status.
  int succeed();
  int fail(const std::string &message, int status);
  [[noreturn]] void interrupt(const Interruption &stop);

private:
  std::optional<Launcher> launcher;
  std::shared_ptr<Job> job;
};

} // namespace demi

#endif // DEMI_RUNTIME_CLI_PROCESS_H
