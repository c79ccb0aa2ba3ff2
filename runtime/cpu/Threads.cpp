//===- Threads.cpp - The team of threads that runs a launch ---------------===//

#include "runtime/cpu/Threads.h"

#include "runtime/format/Error.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <xmmintrin.h>

// Clang compiles `#pragma omp` only for its own OpenMP library, so this file
// makes the calls that GCC would.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_barrier();
void GOMP_parallel(void (*body)(void *), void *context, unsigned threads,
                   unsigned flags);
int omp_get_dynamic();
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_limit();
int omp_get_thread_num();
void omp_set_dynamic(int);
void omp_set_num_threads(int);
}
// NOLINTEND(readability-identifier-naming)

namespace demi::cpu {

std::optional<int64_t> readCpuQuota(const std::filesystem::path &group) {
  // No limit is "max" in the second version of control groups, -1 in the first.
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu" / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu" / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0)
    return std::nullopt;
  return (quota - 1) / period + 1;
}

int chooseTeamSize(int requested, int coreSharers, int quotaSharers) {
  constexpr int maxThreads = 1024;
  if (requested < 0 || requested > maxThreads)
    throw Error("cannot run on " + std::to_string(requested) +
                " threads: the number must be from 1 to " +
                std::to_string(maxThreads));
  // libgomp's default follows OMP_NUM_THREADS, then the affinity mask. It knows
  // nothing of a quota, which its idle threads would use up by spinning.
  int64_t threads = requested > 0 ? requested : omp_get_max_threads();
  if (requested == 0 && !std::getenv("OMP_NUM_THREADS")) {
    threads /= coreSharers;
    if (std::optional<int64_t> quota = readCpuQuota())
      threads = std::min(threads, *quota / quotaSharers);
    threads = std::max<int64_t>(threads, 1);
  }
  return std::min<int64_t>({threads, omp_get_thread_limit(), maxThreads});
}

TeamScope::TeamScope(int threads)
    : previousThreads(omp_get_max_threads()), wasDynamic(omp_get_dynamic()) {
  omp_set_num_threads(threads);
  // A primitive counts on all the threads that it was created for.
  omp_set_dynamic(0);
}

TeamScope::~TeamScope() {
  omp_set_num_threads(previousThreads);
  omp_set_dynamic(wasDynamic);
}

/// Always the whole team: libgomp ends the threads that a region leaves out,
/// and starts new ones for the next.
template <typename Body>
static void onEveryThread(Body body) {
  // libgomp allocates for each region of one thread.
  if (omp_get_max_threads() == 1)
    return body();
  GOMP_parallel([](void *context) { (*static_cast<Body *>(context))(); }, &body,
                /*threads=*/0, /*flags=*/0);
}

/// This thread's MXCSR from before the current `FlushDenormalsScope`.
static thread_local std::optional<unsigned> savedMode;

FlushDenormalsScope::FlushDenormalsScope() {
  onEveryThread([] {
    // Also rounds to nearest and masks exceptions, whatever the host had set.
    constexpr unsigned flushToZero = 1 << 15, denormalsAreZero = 1 << 6;
    savedMode = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | flushToZero | denormalsAreZero);
  });
}

FlushDenormalsScope::~FlushDenormalsScope() {
  // A thread started within the scope inherited the caller's new mode, and
  // would otherwise have inherited its old one.
  onEveryThread([callersMode = savedMode.value_or(_MM_MASK_MASK)] {
    _mm_setcsr(savedMode.value_or(callersMode));
    savedMode.reset();
  });
}

int countTeam() { return omp_get_max_threads(); }

void runOnTeam(void (*body)(const void *, int thread, int threads),
               const void *context) {
  if (countTeam() == 1)
    return body(context, 0, 1);
  onEveryThread(
      [&] { body(context, omp_get_thread_num(), omp_get_num_threads()); });
}

void waitForTeam() { GOMP_barrier(); }

void shareAmongTeam(int64_t count,
                    void (*body)(const void *, int64_t begin, int64_t end),
                    const void *context) {
  if (count <= 0)
    return;
  if (count == 1 || omp_get_max_threads() == 1)
    return body(context, 0, count);
  onEveryThread([&] {
    int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
    int64_t share = count / threads, extra = count % threads;
    int64_t begin = thread * share + std::min(thread, extra);
    int64_t end = begin + share + (thread < extra ? 1 : 0);
    if (begin < end)
      body(context, begin, end);
  });
}

} // namespace demi::cpu
