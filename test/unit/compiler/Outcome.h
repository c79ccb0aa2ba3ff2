//===- Outcome.h - Running a graph both ways, and comparing -----*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_COMPILER_OUTCOME_H
#define DEMI_TEST_UNIT_COMPILER_OUTCOME_H

#include "compiler/Backend.h"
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

/// These GPUs as targets, or none if the build has no CUDA.
std::vector<std::string> simulatedTargets(std::initializer_list<int> gpus);

Program compile(const Graph &graph, llvm::StringRef target,
                StageDump dump = StageDump(), bool deterministic = false,
                const Optimizations &optimizations = {});

/// Calls the graph's program in memory that is full of NaNs.
Outcome run(const Graph &graph, const Program &program, int threads = 2);

/// A program for CUDA runs on the stand-ins, with its threads in both orders.
Outcome compileAndRun(const Graph &graph, llvm::StringRef target,
                      int threads = 2, bool deterministic = false);

/// Describes the first tensor that differs; empty if none does. A finite float
/// may be off by `tolerance` times its size plus its tensor's root mean square
/// and, unless that is 0, by one step of its type.
std::string findDifference(const Outcome &actual, const Outcome &expected,
                           double tolerance = 0);

} // namespace demi::test

#endif // DEMI_TEST_UNIT_COMPILER_OUTCOME_H
