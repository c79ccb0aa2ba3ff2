//===- RoundQueue.cpp - Takes rounds through MPI --------------------------===//

#include "runtime/ranks/RoundQueue.h"

namespace demi::ranks {

RoundQueue::RoundQueue(const Mpi &mpi, Watch &watch, int rank, int size)
    : mpi(mpi), watch(watch), rank(rank), size(size), sentCounts(size),
      sentOffsets(size), receivedCounts(size), receivedOffsets(size),
      terms(size) {}

void RoundQueue::begin(const Round &round) {
  int bytes = static_cast<int>(round.bytes);
  MPI_Datatype dense;
  watch.check(mpi.typeContiguous(bytes, mpi.byte, &dense));
  watch.check(mpi.typeCreateResized(
      dense, 0, round.stride ? round.stride : round.bytes, &slice));
  watch.check(mpi.typeFree(&dense));
  watch.check(mpi.typeCommit(&slice));

  if (round.kind == Round::Kind::Broadcast)
    return watch.check(mpi.ibcast(round.destination, 1, slice, round.root,
                                  mpi.world, &request));
  if (round.kind == Round::Kind::Gather)
    return watch.check(mpi.iallgather(MPI_IN_PLACE, 1, slice, round.destination,
                                      1, slice, mpi.world, &request));

  workspace.resize(std::max(workspace.size(), round.bytes * (size - 1)));
  for (int other = 0, offset = 0; other < size; ++other) {
    sentCounts[other] = other == rank ? 0 : 1;
    sentOffsets[other] = round.stride ? other : 0;
    receivedCounts[other] = other == rank ? 0 : bytes;
    receivedOffsets[other] = offset;
    terms[other] = other == rank ? round.source + rank * round.stride
                                 : workspace.data() + offset;
    offset += receivedCounts[other];
  }
  watch.check(mpi.ialltoallv(round.source, sentCounts.data(),
                             sentOffsets.data(), slice, workspace.data(),
                             receivedCounts.data(), receivedOffsets.data(),
                             mpi.byte, mpi.world, &request));
}

void RoundQueue::end(const Round &round) {
  watch.check(mpi.typeFree(&slice));
  if (round.kind == Round::Kind::Sum)
    addUp(round.type, terms, {round.destination, round.bytes});
}

int64_t RoundQueue::add(std::span<const Round> rounds) {
  if (pending.empty() && !rounds.empty())
    begin(rounds.front());
  pending.insert(pending.end(), rounds.begin(), rounds.end());
  return ended + static_cast<int64_t>(pending.size());
}

bool RoundQueue::advance() {
  int64_t before = ended;
  while (!pending.empty() && watch.test(request)) {
    end(pending.front());
    pending.pop_front();
    ++ended;
    if (!pending.empty())
      begin(pending.front());
  }
  return ended > before;
}

void RoundQueue::wait(int64_t ticket) {
  while (!hasEnded(ticket))
    watch.waitUntil([this] { return advance(); });
}

} // namespace demi::ranks
