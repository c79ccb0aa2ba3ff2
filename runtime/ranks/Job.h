//===- Job.h - How a rank joins the others, and parts -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_RANKS_JOB_H
#define DEMI_RUNTIME_RANKS_JOB_H

#include "runtime/ranks/Communicator.h"
#include "runtime/ranks/Launcher.h"

#include <string>

namespace demi {

/// The process must end through one of these functions.
class Job : public Communicator {
public:
  /// Returns once all ranks have come here. Nothing communicates afterwards.
  virtual void leave() = 0;

  /// Ends all ranks with `status`, wherever they are. Of those that fail, one
  /// prints its message, and names itself unless all have met the same error.
  [[noreturn]] virtual void fail(const std::string &message, int status) = 0;
};

/// Starts MPI, which a process can do only once. Throws `demi::Error` if there
/// is none, or if it knows other ranks than the launcher has started. The
/// message leaves the launcher to the caller.
std::shared_ptr<Job> joinRanks(const Launcher &launcher);

} // namespace demi

#endif // DEMI_RUNTIME_RANKS_JOB_H
