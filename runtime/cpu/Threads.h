//===- Threads.h - The team of threads that runs a launch -------*- C++ -*-===//
//
// All work runs on libgomp's threads, as oneDNN's does: a second pool would
// compete with the first for cores while it spins.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_THREADS_H
#define DEMI_RUNTIME_CPU_THREADS_H

#include <cstdint>
#include <filesystem>
#include <optional>

namespace demi::cpu {

/// How many cores' worth of time a control group grants, rounded up, if it has
/// a limit. A container sees its own group at the default place.
std::optional<int64_t>
readCpuQuota(const std::filesystem::path &group = "/sys/fs/cgroup");

/// Checks a requested number of threads, or chooses one for 0: a fair share of
/// the cores that `coreSharers` processes may use, and of the quota that
/// `quotaSharers` have.
int chooseTeamSize(int requested, int coreSharers = 1, int quotaSharers = 1);

/// Sets how many threads `parallelFor` and oneDNN use from this thread.
class TeamScope {
public:
  explicit TeamScope(int threads);
  TeamScope(const TeamScope &) = delete;
  TeamScope &operator=(const TeamScope &) = delete;
  ~TeamScope();

private:
  int previousThreads;
  int wasDynamic;
};

/// Makes FP32 denormals count as zero on every thread of the team, because
/// arithmetic on them can be a hundred times slower. Conversions to and from
/// FP16 ignore the setting, so FP16 keeps its subnormals.
class FlushDenormalsScope {
public:
  FlushDenormalsScope();
  FlushDenormalsScope(const FlushDenormalsScope &) = delete;
  FlushDenormalsScope &operator=(const FlushDenormalsScope &) = delete;
  ~FlushDenormalsScope();
};

/// How many threads `parallelFor` uses from this thread.
int countTeam();

/// Calls `body(context, thread, threads)` on every thread of the team, which
/// may have fewer than `countTeam` within another team. `body` must not throw.
void runOnTeam(void (*body)(const void *, int thread, int threads),
               const void *context);
/// Within a `runOnTeam` of several threads, returns once all have called it.
void waitForTeam();

/// `parallelFor`, for a function and its context.
void shareAmongTeam(int64_t count,
                    void (*body)(const void *, int64_t begin, int64_t end),
                    const void *context);

/// Calls `body(begin, end)` on each thread, for its share of `count` items.
/// Shares are contiguous and fixed, so that a thread finds in its own cache the
/// rows that it wrote in the launch before. `body` must not throw.
template <typename Body>
void parallelFor(int64_t count, const Body &body) {
  shareAmongTeam(
      count,
      [](const void *context, int64_t begin, int64_t end) {
        (*static_cast<const Body *>(context))(begin, end);
      },
      &body);
}

/// As above, unless the work touches too few bytes to repay waking the team.
template <typename Body>
void parallelFor(int64_t count, int64_t bytesPerItem, const Body &body) {
  constexpr int64_t leastSharedBytes = 1 << 16;
  if (count * bytesPerItem < leastSharedBytes)
    body(0, count);
  else
    parallelFor(count, body);
}

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_THREADS_H
