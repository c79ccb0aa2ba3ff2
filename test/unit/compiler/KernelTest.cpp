//===- KernelTest.cpp - Rewrites and kernels against the interpreter ------===//

#include "test/unit/compiler/Cases.h"
#include "test/unit/compiler/Outcome.h"

#include <catch2/catch_test_macros.hpp>

#include <cstdlib>
#include <set>

using namespace demi::test;

using Check = void (*)(Graph &, double tolerance);

static void checkRewrites(Graph &graph, double tolerance) {
  Outcome expected = interpret(graph);
  for (const char *pass : {"func.func(demi-simplify)", "demi-decompose"}) {
    CAPTURE(pass);
    graph.transform(pass);
    REQUIRE(findDifference(interpret(graph), expected, tolerance) == "");
  }
}

static void checkTargets(const std::vector<std::string> &targets, Graph &graph,
                         double tolerance) {
  Outcome expected = interpret(graph);
  for (const std::string &target : targets) {
    CAPTURE(target);
    CHECK(findDifference(compileAndRun(graph, target), expected, tolerance) ==
          "");
  }
}

static void checkKernels(Graph &graph, double tolerance) {
  checkTargets(hostTargets(), graph, tolerance);
}

/// Leaves out the cases that fewer back ends than `fewest` can compile.
static void checkCases(Check check, Targets fewest) {
  for (const Case &test : allCases())
    DYNAMIC_SECTION(test.name) {
      if (test.targets > fewest)
        continue;
      Graph forward, backward;
      forward.finish(test.build(forward));
      check(forward, test.tolerance);
      if (!forward.parameters().empty()) {
        INFO("with its backward pass");
        backward.finishWithGradients(test.build(backward));
        // The loss is a sum whose terms cancel.
        check(backward, 10 * test.tolerance);
      }
    }
}

static void checkRandomGraphs(Check check, int count) {
  if (const char *more = std::getenv("DEMI_RANDOM_GRAPHS"))
    count = std::atoi(more);
  for (int seed = 0; seed < count; ++seed)
    DYNAMIC_SECTION("seed " << seed) {
      Graph graph(seed);
      graph.finish(buildRandomGraph(graph, 3 + seed % 12));
      INFO(graph.text());
      check(graph, 0);
    }
}

TEST_CASE("The cases reach every op that one process computes") {
  // Autodiff erases the first, which test_module_traps.py checks against
  // PyTorch. The others need the several ranks of test_ranks.py.
  const std::set<llvm::StringRef> others = {"demi.detach", "demi.collective",
                                            "demi.sum_over_ranks"};
  std::set<llvm::StringRef> reached;
  auto note = [&](mlir::Operation *op) {
    reached.insert(op->getName().getStringRef());
  };
  for (const Case &test : allCases()) {
    Graph graph;
    Tensors results = test.build(graph);
    if (graph.parameters().empty())
      graph.finish(results);
    else
      graph.finishWithGradients(results);
    graph.module().walk(note);
    graph.transform("demi-decompose,func.func(demi-fuse)");
    graph.module().walk(note);
  }
  for (auto op :
       Graph().getContext()->getRegisteredOperationsByDialect("demi")) {
    CAPTURE(op.getStringRef().str());
    CHECK(reached.contains(op.getStringRef()) !=
          others.contains(op.getStringRef()));
  }
}

TEST_CASE("Rewrites keep the values of the cases") {
  checkCases(checkRewrites, Targets::None);
}

TEST_CASE("Rewrites keep the values of random graphs") {
  checkRandomGraphs(checkRewrites, 200);
}

TEST_CASE("Kernels compute the cases") {
  checkCases(checkKernels, Targets::All);
}

TEST_CASE("Kernels compute random graphs") {
  checkRandomGraphs(checkKernels, 100);
}

#ifdef DEMI_STAND_IN_DIR
template <int Architecture>
static void checkGPUKernels(Graph &graph, double tolerance) {
  if (Architecture >= 80 || graph.text().find("bf16") == std::string::npos)
    checkTargets(simulatedTargets({Architecture}), graph, tolerance);
}

TEST_CASE("GPU kernels compute the cases") {
  checkCases(checkGPUKernels<90>, Targets::Cuda);
}

TEST_CASE("GPU kernels compute random graphs") {
  checkRandomGraphs(checkGPUKernels<90>, 50);
}

TEST_CASE("Kernels for the oldest GPU compute random graphs") {
  checkRandomGraphs(checkGPUKernels<75>, 20);
}
#endif

TEST_CASE("Kernels give the same bits on any number of threads") {
  using namespace demi::ir;
  Graph graph;
  Tensor x = graph.argument(graph.drawFloats({1201, 331}));
  graph.finish({exp(x), sum(x, {0}), x / sum(x, {1}), sum(x * x, {0, 1})});
  Outcome alone = compileAndRun(graph, "cpu", 1);
  for (int threads : {2, 7})
    CHECK(findDifference(compileAndRun(graph, "cpu", threads), alone) == "");
}
