//===- GPUTilingTest.cpp - GPU kernels at sizes that change their tiling --===//
//
// The cases and the random graphs are mostly too small to fill a block. Sums
// here are of small whole numbers, so they are exact in any order.
//
//===----------------------------------------------------------------------===//

#include "test/unit/compiler/Outcome.h"

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <cstdlib>

using namespace mlir;
using namespace demi::ir;
using namespace demi::test;

template <typename T>
static T choose(Graph &g, std::initializer_list<T> options) {
  return std::data(options)[g.drawInteger(0, options.size() - 1)];
}

/// From 1 to `most`, with each order of magnitude as likely as the next.
static int64_t drawSize(Graph &g, int64_t most) {
  return std::llround(std::pow(most, g.drawInteger(0, 1000) / 1000.0));
}

static Type drawFloatType(Graph &g) {
  return choose<Type>(g, {g.getF32Type(), g.getF16Type(), g.getBF16Type()});
}

/// Up to three stages along the rows, and perhaps sums down the columns.
static void buildReductions(Graph &g) {
  int64_t unit = choose(g, {1, 2, 4, 8, 8, 64, 256});
  int64_t columns = unit * drawSize(g, 20'000 / unit);
  int64_t batches = choose(g, {1, 1, 2, 3});
  int64_t mostRows = 150'000 / batches / columns;
  int64_t rows =
      g.drawInteger(0, 1) ? drawSize(g, mostRows) : g.drawInteger(1, mostRows);
  Type type = drawFloatType(g);
  auto draw = [&](Index shape) {
    return plannedCast(g.argument(g.drawIntegers(shape, -3, 3), type),
                       g.getF32Type());
  };
  Tensor x = draw({batches, rows, columns}), y = x * draw({columns});
  Tensors results;
  for (int64_t stages = g.drawInteger(0, 3); stages > 0; --stages) {
    Tensor total = reduce(
        choose(g, {ReduceKind::Sum, ReduceKind::Sum, ReduceKind::Max}), y, {2});
    y = select(x + y < total, -y, x);
    if (g.drawInteger(0, 1))
      results.push_back(total);
  }
  for (int64_t sums = g.drawInteger(0, 2); sums > 0; --sums)
    results.push_back(reduce(choose(g, {ReduceKind::Sum, ReduceKind::Min}),
                             sums == 1 ? y : x * y,
                             choose<Shape>(g, {{1}, {0, 1}, {0, 1, 2}})));
  if (g.drawInteger(0, 4) == 0)
    results.push_back(
        reduce(ReduceKind::Max,
               select(y > 2, g.iota(x.shape(), 2), -g.iota(x.shape(), 1)),
               g.drawInteger(1, 2)));
  if (results.empty() || g.drawInteger(0, 2))
    results.push_back(plannedCast(y, type));
  g.finish(results);
}

/// With the gradient, and channels that may or may not fill wide vectors.
static void buildPool(Graph &g) {
  Shape input = {g.drawInteger(1, 3)}, output = input;
  Shape kernel, strides, dilations, padsBegin, padsEnd;
  for (int axis = 0; axis < 2; ++axis) {
    kernel.push_back(g.drawInteger(1, 4));
    strides.push_back(g.drawInteger(1, 3));
    dilations.push_back(choose(g, {1, 1, 2}));
    padsBegin.push_back(g.drawInteger(0, kernel.back() / 2));
    padsEnd.push_back(g.drawInteger(0, kernel.back() / 2));
    input.push_back(g.drawInteger(7, 14));
    int64_t span = (kernel.back() - 1) * dilations.back() + 1;
    int64_t room = input.back() + padsBegin.back() + padsEnd.back() - span;
    output.push_back(room / strides.back() + 1);
  }
  input.push_back(choose(g, {3, 6, 8, 12, 40}));
  output.push_back(input.back());
  auto type = RankedTensorType::get(output, drawFloatType(g));
  auto kind = choose(
      g, {PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding});
  Type choices = kind == PoolKind::Max ? type.clone(g.getI32Type()) : nullptr;
  auto draw = [&](Index shape) {
    return g.argument(g.drawIntegers(shape, 1, 9), type.getElementType());
  };
  Tensor x = draw(input);
  auto op = g.create<PoolOp>(type, choices, kind, x, kernel, strides, dilations,
                             padsBegin, padsEnd);
  g.finish(
      {g.wrap(op.getResult()),
       g.make<PoolGradOp>(x.type(), kind, draw(output).value(), op.getChoices(),
                          kernel, strides, dilations, padsBegin, padsEnd)});
}

static void checkSeeds(void (*build)(Graph &), int count, double tolerance) {
  if (const char *more = std::getenv("DEMI_RANDOM_GRAPHS"))
    count = std::atoi(more);
  for (int seed = 0; seed < count; ++seed)
    DYNAMIC_SECTION("seed " << seed) {
      Graph graph(seed);
      build(graph);
      INFO(graph.text());
      CHECK(findDifference(compileAndRun(graph, "cuda:sm_90"), interpret(graph),
                           tolerance) == "");
    }
}

TEST_CASE("GPU kernels reduce tensors of any shape") {
  checkSeeds(buildReductions, 30, 0);
}

TEST_CASE("GPU kernels pool through any window") {
  checkSeeds(buildPool, 15, 1e-6);
}

TEST_CASE("A deterministic scatter adds in the order that the CPU does") {
  for (int seed = 0; seed < 12; ++seed) {
    Graph g(seed);
    int64_t outer = choose(g, {1, 1, 3}), inner = choose(g, {1, 5, 33});
    int64_t extent = drawSize(g, 70), count = drawSize(g, 300);
    // These are not whole numbers, so another order gives other bits.
    Tensor updates = g.argument(g.drawFloats({outer, count, inner}));
    Tensor indices = g.indices({count}, -extent, extent - 1);
    g.finish({g.make<ScatterAddOp>(updates.type().clone({outer, extent, inner}),
                                   updates.value(), indices.value(), 1)});
    INFO(g.text());
    CHECK(findDifference(
              compileAndRun(g, "cuda:sm_90", 1, /*deterministic=*/true),
              compileAndRun(g, "cpu:avx2")) == "");
  }
}

TEST_CASE("GPU kernels stay within the limits of a launch") {
  Graph graph;
  Tensors tensors;
  SECTION("parameters") {
    for (int part = 0; part < 600; ++part)
      tensors.push_back(graph.argument(graph.drawIntegers({2, 1}, -9, 9)));
    tensors = {concat(tensors, 1)};
  }
  SECTION("shared memory") {
    Tensor x = graph.argument(graph.drawIntegers({2, 9000}, -3, 3));
    for (int sum = 0; sum < 30; ++sum)
      tensors.push_back(reduce(ReduceKind::Sum, x + sum, {1}));
  }
  graph.finish(tensors);
  CHECK(findDifference(compileAndRun(graph, "cuda:sm_90"), interpret(graph)) ==
        "");
}

TEST_CASE("GPU kernels of a large map take two vectors, and stop at its end") {
  Graph graph;
  Tensor x = graph.argument(graph.drawIntegers({32'771, 64}, -9, 9));
  graph.finish({x + graph.argument(graph.drawIntegers({64}, -9, 9))});
  CHECK(findDifference(compileAndRun(graph, "cuda:sm_90"), interpret(graph)) ==
        "");
}
