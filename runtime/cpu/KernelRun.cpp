//===- KernelRun.cpp - Kernels that share their threads -------------------===//

#include "runtime/cpu/KernelRun.h"

#include "runtime/cpu/Threads.h"

namespace demi::cpu {

using Kernel = KernelRun::Kernel;

/// A thread's share of a kernel is handed out in so many pieces.
constexpr int64_t piecesPerShare = 16;
/// If every thread looked at every other's share, a large team would spend
/// more time looking than it could save.
constexpr int helpedNeighbours = 3;
/// It keeps the search for conflicts linear in the number of kernels.
constexpr size_t longestPhase = 256;

static bool conflictsWithAny(const Kernel &kernel,
                             const std::vector<Kernel> &others) {
  return std::ranges::any_of(others, [&](const Kernel &other) {
    return conflict(kernel.footprint, other.footprint);
  });
}

KernelRun::KernelRun(std::vector<Kernel> kernels, int threads)
    : kernelCount(kernels.size()), phases(1), cursors(threads) {
  for (Kernel &kernel : kernels) {
    bool isShared = kernel.tasks > 1 && threads > 1;
    if (const Phase &last = phases.back();
        last.lone.size() + last.shared.size() == longestPhase ||
        conflictsWithAny(kernel, last.shared) ||
        (isShared && conflictsWithAny(kernel, last.lone)))
      phases.emplace_back();
    Phase &phase = phases.back();
    (isShared ? phase.shared : phase.lone).push_back(std::move(kernel));
    if (!isShared)
      continue;
    if (sharedEnd == 0)
      sharedBegin = phases.size() - 1;
    sharedEnd = phases.size();
  }
}

static void runInOrder(const std::vector<Kernel> &kernels) {
  for (const Kernel &kernel : kernels)
    if (kernel.tasks > 0)
      kernel.function(kernel.buffers.data(), 0, kernel.tasks);
}

static void runPiece(const Kernel &kernel, int64_t piece, int64_t pieces) {
  auto firstTaskOf = [&](int64_t piece) {
    return kernel.tasks / pieces * piece +
           kernel.tasks % pieces * piece / pieces;
  };
  if (int64_t begin = firstTaskOf(piece), end = firstTaskOf(piece + 1);
      begin < end)
    kernel.function(kernel.buffers.data(), begin, end);
}

void KernelRun::runPhases(int thread, int threads) const {
  // A share's owner leaves a phase only when all its pieces have been taken, so
  // at each barrier all cursors are equal.
  int64_t begin = 0;
  for (size_t i = sharedBegin; i < sharedEnd; ++i) {
    const Phase &phase = phases[i];
    if (i > sharedBegin && threads > 1)
      waitForTeam();
    if (thread == 0)
      runInOrder(phase.lone);
    int64_t end = begin + std::ssize(phase.shared) * piecesPerShare;
    for (int distance = 0; distance < std::min(threads, 1 + helpedNeighbours);
         ++distance) {
      int owner = (thread + distance) % threads;
      std::atomic<int64_t> &taken = cursors[owner].taken;
      for (int64_t next = taken.load(std::memory_order_relaxed); next < end;) {
        if (!taken.compare_exchange_weak(next, next + 1,
                                         std::memory_order_relaxed))
          continue;
        runPiece(phase.shared[(next - begin) / piecesPerShare],
                 owner * piecesPerShare + next % piecesPerShare,
                 threads * piecesPerShare);
        ++next;
      }
    }
    begin = end;
  }
}

void KernelRun::run() {
  for (size_t i = 0; i < sharedBegin; ++i)
    runInOrder(phases[i].lone);
  if (sharedBegin < sharedEnd) {
    for (Cursor &cursor : cursors)
      cursor.taken.store(0, std::memory_order_relaxed);
    runOnTeam(
        [](const void *self, int thread, int threads) {
          static_cast<const KernelRun *>(self)->runPhases(thread, threads);
        },
        this);
  }
  for (size_t i = sharedEnd; i < phases.size(); ++i)
    runInOrder(phases[i].lone);
}

} // namespace demi::cpu
