//===- Watch.h - Waits for other ranks, and ends a failed job ---*- C++ -*-===//
//
// A rank that cannot go on sends a report to all others, which look for one
// whenever they have waited a while, and answer with their own. From the same
// reports all choose the one rank that tells the user. Ranks that are busy,
// frozen or cut off get a few seconds to answer, and are then killed.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_RANKS_WATCH_H
#define DEMI_RUNTIME_RANKS_WATCH_H

#include "runtime/ranks/Mpi.h"

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

namespace demi::ranks {

class Watch {
public:
  /// Throws `demi::Error` if `DEMI_RANK_TIMEOUT` is malformed.
  Watch(const Mpi &mpi, int rank, int size);

  /// For messages, by rank.
  void setHosts(std::vector<std::string> names) { hosts = std::move(names); }

  /// As in `Communicator`.
  void waitUntil(const std::function<bool()> &isDone,
                 const std::function<void()> &abandon = {});
  /// Puts the deadline on a call that cannot be polled. `purpose` follows
  /// "waited 10 s".
  void limit(const char *purpose, const std::function<void()> &call) const;
  void finalize() const;

  /// Fails unless `status`, from one of MPI's functions, is success.
  void check(int status);
  /// Whether the request has ended.
  bool test(MPI_Request &request);

  /// As in `Job`.
  [[noreturn]] void fail(const std::string &message, int status);
  /// Notes that MPI holds addresses of memory that is being freed. It must then
  /// not be polled again, so a failure goes unannounced.
  void noteDanglingRequest() { hasDanglingRequest = true; }

private:
  /// Why a rank has stopped. The first kinds have the most to tell.
  enum class Cause : int32_t { Error, Deadline, AnotherRank };
  struct Report {
    Cause cause;
    int32_t status;
    /// Of the message's first line.
    uint64_t hash;
  };
  using Reports = std::vector<std::optional<Report>>;

  bool hasReport();
  std::string describeSilence(const Reports &reports) const;
  std::string describeDeadline(const std::string &purpose) const;
  [[noreturn]] void stop(Report own, const std::string &message);

  const Mpi &mpi;
  int rank, size;
  std::chrono::duration<double> timeout;
  std::vector<std::string> hosts;
  bool hasDanglingRequest = false;
};

} // namespace demi::ranks

#endif // DEMI_RUNTIME_RANKS_WATCH_H
