//===- Cases.h - The graphs that the compiler is tested on ------*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_COMPILER_CASES_H
#define DEMI_TEST_UNIT_COMPILER_CASES_H

#include "test/unit/compiler/Graph.h"

#include <functional>

namespace demi::test {

/// The back ends that can compile a case as it stands. Only the interpreter has
/// attention in FP32, which finite differences need.
enum class Targets { All, Cuda, None };

/// Every case tests the rewrites and the kernels. One that has parameters tests
/// the gradient rules too, and then the kernels of its backward pass.
struct Case {
  std::string name;
  std::function<Tensors(Graph &)> build;
  /// As `findDifference` takes it.
  double tolerance = 1e-5;
  Targets targets = Targets::All;
};

std::vector<Case> allCases();

/// Adds about `steps` ops of any kind. Every value is a whole number that its
/// type holds exactly, or not finite, so results must match to the last bit
/// whatever the order of the sums.
Tensors buildRandomGraph(Graph &graph, int steps);

} // namespace demi::test

#endif // DEMI_TEST_UNIT_COMPILER_CASES_H
