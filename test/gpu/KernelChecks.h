//===- KernelChecks.h - The graphs that a GPU is checked on -----*- C++ -*-===//

#ifndef DEMI_TEST_GPU_KERNELCHECKS_H
#define DEMI_TEST_GPU_KERNELCHECKS_H

#include "test/unit/compiler/Graph.h"

#include <functional>

namespace demi::test {

struct KernelCheck {
  /// Where the right results come from.
  enum class Answer {
    Interpreter,
    /// For graphs that would take the interpreter too long. The first result
    /// is left out: it is a loss whose terms cancel.
    CpuBackend,
    /// The graph counts faults of its own.
    Zeros,
  };

  /// Fit to name a file.
  std::string name;
  /// Builds the graph to its end.
  std::function<void(Graph &)> build;
  /// As `findDifference` takes it.
  double tolerance = 0;
  Answer answer = Answer::Interpreter;
  unsigned seed = 0;
};

/// The compiler's cases, some random graphs, and graphs large enough to fill
/// many blocks in each schedule.
std::vector<KernelCheck> allKernelChecks();

} // namespace demi::test

#endif // DEMI_TEST_GPU_KERNELCHECKS_H
