//===- KernelTest.cpp - Rewrites and kernels against the interpreter ------===//

#include "dialects/demi/Annotations.h"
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

/// Makes each op a node, and each cast to or from a half type the plan's.
static void checkSeparateKernels(Graph &graph, double tolerance) {
  using namespace demi::ir;
  Outcome expected = interpret(graph);
  for (auto [i, op] : llvm::enumerate(graph.function().front())) {
    auto name = graph.getStringAttr(llvm::Twine(i));
    op.setLoc(SourceNode{name, name}.getLocation());
    if (auto cast = llvm::dyn_cast<CastOp>(op);
        cast && isFloat(cast) && isFloat(cast.getInput()) &&
        isHalf(cast) != isHalf(cast.getInput()))
      cast.setPlanned(true);
  }
  // Such a cast rounds only if it is stored.
  demi::Program program =
      compile(graph, "cpu", demi::StageDump(), /*deterministic=*/false,
              {.castFusion = false, .kernelFusion = false});
  CHECK(findDifference(run(graph, program), expected, tolerance) == "");
}

TEST_CASE("Kernels that are kept apart compute random graphs") {
  checkRandomGraphs(checkSeparateKernels, 20);
}

TEST_CASE("Large kernels compute with vectors of several registers") {
  using namespace demi::ir;
  // A row of one vector, of several, and of many with some left over.
  for (int64_t columns : {16, 32, 64, 192, 1061}) {
    CAPTURE(columns);
    Graph graph;
    int64_t rows = (1 << 15) / columns + 3;
    Tensor x = graph.argument(graph.drawIntegers({rows, columns}, -9, 9));
    Tensor bias = graph.argument(graph.drawIntegers({columns}, -9, 9));
    Tensor other = graph.argument(graph.drawIntegers({rows, columns}, -9, 9));
    Tensor y = x + bias;
    graph.finish({y - reduce(ReduceKind::Max, y, {1}), sum(y * y, {0}),
                  reduce(ReduceKind::Min, other * bias, {0})});
    checkKernels(graph, 0);
  }
}

TEST_CASE("Kernels join and pad rows of any lengths") {
  using namespace demi::ir;
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Graph graph(seed);
    auto drawPart = [&](int64_t columns) {
      return graph.argument(graph.drawIntegers({5, columns}, -99, 99),
                            seed % 2 ? graph.getBF16Type()
                                     : mlir::Type(graph.getF32Type()));
    };
    auto drawLength = [&] { return graph.drawInteger(1, 150); };
    Tensor first = drawPart(drawLength());
    Tensor looked =
        gather(drawPart(70), graph.indices({drawLength()}, -70, 69), 1);
    Tensor joined = concat(
        {first - slice(first, 0, 2, 1), looked, drawPart(drawLength())}, 1);
    Tensor x = drawPart(drawLength());
    int64_t before = drawLength(), columns = before + x.dim(1) + seed;
    graph.finish({joined,
                  pad(concat({x, first}, 1), {0, 3}, {1, 1},
                      {5, x.dim(1) + first.dim(1) + 3}),
                  pad(x, {1, before}, {2, 1}, {11, columns})});
    checkKernels(graph, 0);
  }
}

TEST_CASE("Kernels that prefetch move short rows of a large tensor") {
  using namespace demi::ir;
  for (int64_t columns : {32, 43}) {
    CAPTURE(columns);
    Graph graph;
    Tensor x = graph.argument(graph.drawIntegers({7, 601, columns}, -99, 99),
                              graph.getBF16Type());
    Tensor y = graph.argument(graph.drawFloats({601, 1, columns}));
    Tensor moved = transpose(demi::ir::cast(x, graph.getF32Type()), {1, 0, 2});
    Tensor looked = gather(moved, graph.indices({601}, -601, 600), 0);
    graph.finish(
        {demi::ir::cast(concat({y, moved}, 1), graph.getBF16Type()), -looked});
    checkKernels(graph, 0);
  }
}

TEST_CASE("Kernels that share their code keep their own random streams") {
  using namespace demi::ir;
  Graph graph;
  Tensor counter = graph.randomCounter();
  Tensors results;
  // Each length is code of its own, and they fill more than one object.
  for (int64_t stream : {0LL, 5LL, 0xfffffff0LL}) {
    for (int64_t length = 17; length < 27; ++length) {
      Tensor x = graph.argument(graph.drawIntegers({length}, -9, 9));
      auto draw = [&](int64_t offset) {
        return graph.make<RandomOp>(x.type(), counter, stream + offset);
      };
      results.push_back(select(compare(Predicate::Lt, x, -x), draw(length % 3),
                               draw(stream == 5 ? 0 : 3)));
    }
  }
  graph.finish(results);
  checkKernels(graph, 0);
}

TEST_CASE("A position compares with an index of any size") {
  using namespace demi::ir;
  Graph graph;
  Array indices = graph.drawIntegers({8, 1}, 0, 0);
  indices.values = {INT64_MIN, -(1LL << 32),    -1,       0, 36,
                    INT32_MAX, (1LL << 32) + 5, INT64_MAX};
  Tensor index = graph.argument(indices, graph.getI64Type());
  Tensor position = graph.iota({8, 37}, 1);
  graph.finish({equal(position, index), position < index, index <= position});
  checkKernels(graph, 0);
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
