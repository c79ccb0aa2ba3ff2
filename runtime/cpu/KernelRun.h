//===- KernelRun.h - Kernels that share their threads -----------*- C++ -*-===//
//
// The team is woken once for all the kernels, and waits only before one that
// touches memory which another thread may still be using. Each thread starts on
// its own share of a kernel's tasks, whose rows are likely to be in its cache,
// and then helps its neighbours with theirs. Tasks are independent, so who does
// which changes no result.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_KERNELRUN_H
#define DEMI_RUNTIME_CPU_KERNELRUN_H

#include "runtime/core/Footprint.h"

#include <atomic>

namespace demi::cpu {

using KernelFunction = void (*)(void *const *buffers, int64_t begin,
                                int64_t end);

/// Generated kernels that follow each other, and leave memory as they would one
/// after the other.
class KernelRun {
public:
  struct Kernel {
    KernelFunction function;
    int64_t tasks;
    std::vector<void *> buffers;
    Footprint footprint;
  };

  /// It will run in a `TeamScope` of `threads`.
  KernelRun(std::vector<Kernel> kernels, int threads);

  void run();
  size_t size() const { return kernelCount; }
  /// How often the threads wait for each other, the end included.
  size_t countBarriers() const { return sharedEnd - sharedBegin; }

private:
  /// What runs between two barriers.
  struct Phase {
    /// Kernels of one task. One thread runs them in order, so they may depend
    /// on each other.
    std::vector<Kernel> lone;
    /// No other kernel of the phase conflicts with these.
    std::vector<Kernel> shared;
  };
  /// How many pieces of a thread's shares have been taken, over all phases.
  struct alignas(64) Cursor {
    std::atomic<int64_t> taken = 0;
  };

  void runPhases(int thread, int threads) const;

  size_t kernelCount;
  std::vector<Phase> phases;
  /// The phases outside this range have no use for the team.
  size_t sharedBegin = 0, sharedEnd = 0;
  mutable std::vector<Cursor> cursors;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_KERNELRUN_H
