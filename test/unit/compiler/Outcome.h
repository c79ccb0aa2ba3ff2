//===- Outcome.h - Running a graph both ways, and comparing -----*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_COMPILER_OUTCOME_H
#define DEMI_TEST_UNIT_COMPILER_OUTCOME_H

#include "test/unit/compiler/Graph.h"

namespace demi::test {

struct Observation {
  std::string name;
  mlir::Type elementType;
  Array array;
};

/// What a call leaves behind: results, then arguments, then the variables that
/// it writes, other than controls.
using Outcome = std::vector<Observation>;

Outcome interpret(const Graph &graph);

/// The targets that this processor can run.
std::vector<std::string> hostTargets();

/// Compiles the graph, and calls it in memory that is full of NaNs.
Outcome compileAndRun(const Graph &graph, llvm::StringRef target,
                      int threads = 2);

/// Describes the first tensor that differs; empty if none does. A finite float
/// may be off by `tolerance` times its size plus its tensor's root mean square
/// and, unless that is 0, by one step of its type.
std::string findDifference(const Outcome &actual, const Outcome &expected,
                           double tolerance = 0);

} // namespace demi::test

#endif // DEMI_TEST_UNIT_COMPILER_OUTCOME_H
