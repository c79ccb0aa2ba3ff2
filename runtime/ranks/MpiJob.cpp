//===- MpiJob.cpp - The ranks of MPI's world ------------------------------===//

#include "runtime/format/Error.h"
#include "runtime/ranks/Job.h"
#include "runtime/ranks/RoundQueue.h"

#include <climits>
#include <cstring>
#include <sched.h>

namespace demi::ranks {
namespace {

class MpiTransfer final : public Communicator::Transfer {
public:
  MpiTransfer(RoundQueue &queue, Watch &watch, std::vector<Round> rounds)
      : queue(queue), watch(watch), rounds(std::move(rounds)) {}
  ~MpiTransfer() override {
    if (!queue.hasEnded(ticket))
      watch.noteDanglingRequest();
  }

  void start() override { ticket = queue.add(rounds); }
  bool poll() override {
    queue.advance();
    return queue.hasEnded(ticket);
  }
  void wait() override { queue.wait(ticket); }

private:
  RoundQueue &queue;
  Watch &watch;
  std::vector<Round> rounds;
  int64_t ticket = 0;
};

class MpiJob final : public Job {
public:
  explicit MpiJob(const Launcher &launcher);

  const Place &place() const override { return own; }

  void allGather(std::span<const std::byte> part,
                 std::span<std::byte> all) override {
    if (!part.empty())
      std::memmove(all.data() + rank() * part.size(), part.data(), part.size());
    queue.wait(queue.add(planGather(all, size())));
  }
  void broadcast(std::span<std::byte> bytes, int root) override {
    queue.wait(queue.add(planBroadcast(bytes, root)));
  }
  std::unique_ptr<Transfer> plan(format::CollectiveKind kind,
                                 format::ElementType type,
                                 std::span<const std::byte> source,
                                 std::span<std::byte> destination) override {
    return std::make_unique<MpiTransfer>(
        queue, watch,
        planCollective(kind, type, source, destination, rank(), size()));
  }
  void waitUntil(const std::function<bool()> &isDone,
                 const std::function<void()> &abandon) override {
    watch.waitUntil(isDone, abandon);
  }

  void leave() override {
    MPI_Request barrier;
    watch.check(mpi.ibarrier(mpi.world, &barrier));
    watch.waitUntil([&] { return watch.test(barrier); });
    watch.finalize();
  }
  [[noreturn]] void fail(const std::string &message, int status) override {
    watch.fail(message, status);
  }

private:
  void findNeighbours();

  Mpi mpi;
  Place own;
  Watch watch;
  RoundQueue queue;
};

} // namespace

MpiJob::MpiJob(const Launcher &launcher)
    : own{launcher.rank, launcher.size}, watch(mpi, own.rank, own.size),
      queue(mpi, watch, own.rank, own.size) {
  int threading = 0, worldRank = 0, worldSize = 0;
  watch.limit("for all ranks to start", [&] {
    mpi.initThread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading);
  });
  mpi.commRank(mpi.world, &worldRank);
  mpi.commSize(mpi.world, &worldSize);
  if (worldRank != own.rank || worldSize != own.size) {
    if (worldSize == 1)
      watch.finalize();
    throw Error(mpi.path + " takes this process for rank " +
                std::to_string(worldRank) + " of " + std::to_string(worldSize) +
                "\nnote: " + launcher.remedy);
  }
  mpi.commSetErrhandler(mpi.world, mpi.errorsReturn);
  findNeighbours();
}

void MpiJob::findNeighbours() {
  struct Seat {
    char host[HOST_NAME_MAX + 1];
    cpu_set_t cores;
  };
  std::vector<Seat> seats(size());
  Seat &seat = seats[rank()];
  hostName().copy(seat.host, HOST_NAME_MAX);
  if (sched_getaffinity(0, sizeof seat.cores, &seat.cores) != 0)
    std::memset(&seat.cores, 0xff, sizeof seat.cores);
  allGather(std::as_bytes(std::span(&seat, 1)),
            std::as_writable_bytes(std::span(seats)));

  std::vector<std::string> hosts;
  for (const Seat &other : seats) {
    hosts.emplace_back(other.host);
    if (&other == &seat || hosts.back() != seat.host)
      continue;
    cpu_set_t shared;
    CPU_AND(&shared, &other.cores, &seat.cores);
    own.localRank += &other < &seat;
    own.localSize += 1;
    own.coreSharers += CPU_COUNT(&shared) > 0;
  }
  watch.setHosts(std::move(hosts));
}

} // namespace demi::ranks

std::shared_ptr<demi::Job> demi::joinRanks(const Launcher &launcher) {
  return std::make_shared<ranks::MpiJob>(launcher);
}
