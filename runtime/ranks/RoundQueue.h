//===- RoundQueue.h - Takes rounds through MPI ------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_RANKS_ROUNDQUEUE_H
#define DEMI_RUNTIME_RANKS_ROUNDQUEUE_H

#include "runtime/ranks/Rounds.h"
#include "runtime/ranks/Watch.h"

#include <deque>

namespace demi::ranks {

/// One round is under way at a time. So all ranks make MPI's calls in one order
/// whenever each of them polls, and all rounds share one work space.
class RoundQueue {
public:
  RoundQueue(const Mpi &mpi, Watch &watch, int rank, int size);

  /// Returns the ticket of the last of them.
  int64_t add(std::span<const Round> rounds);
  bool hasEnded(int64_t ticket) const { return ended >= ticket; }
  /// Goes as far as it can without waiting, and returns whether a round ended.
  bool advance();
  /// The deadline is for each round, since a slow link is not a dead one.
  void wait(int64_t ticket);

private:
  void begin(const Round &round);
  void end(const Round &round);

  const Mpi &mpi;
  Watch &watch;
  int rank, size;
  /// The first is under way.
  std::deque<Round> pending;
  int64_t ended = 0;

  MPI_Request request;
  /// A slice, with the extent of the stride. Counts and offsets in these stay
  /// small, however large the buffer.
  MPI_Datatype slice;
  /// By rank. Nothing is sent to this one itself.
  std::vector<int> sentCounts, sentOffsets, receivedCounts, receivedOffsets;
  std::vector<const std::byte *> terms;
  std::vector<std::byte> workspace;
};

} // namespace demi::ranks

#endif // DEMI_RUNTIME_RANKS_ROUNDQUEUE_H
