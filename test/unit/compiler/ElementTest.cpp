//===- ElementTest.cpp - Generated functions at the edges of their range --===//
//
// The CPU takes the subnormals of FP32 and BF16 for zeros, so these tests feed
// none, and expect them only of a GPU. Those of FP16 are kept.
//
//===----------------------------------------------------------------------===//

#include "test/unit/compiler/Outcome.h"

#include <catch2/catch_test_macros.hpp>

#include <bit>
#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::test;

using Numbers = std::vector<Number>;

static const Numbers specialFloats = {
    0, -0.0, 1,       -1,       0.5,     -0.5,     1.5,      -2.5,      2,  -3,
    7, 1e30, FLT_MAX, -FLT_MAX, FLT_MIN, -FLT_MIN, INFINITY, -INFINITY, NAN};
static const Numbers specialIntegers = {
    0, 1, -1, 2, -7, 100, 1LL << 32, (1LL << 53) + 1, INT64_MAX, INT64_MIN};

static Array vectorOf(const Numbers &values) {
  Array array(static_cast<int64_t>(values.size()));
  array.values = values;
  return array;
}

/// The targets, and this processor with all its extensions.
static std::vector<std::string> allTargets() {
  std::vector<std::string> targets = hostTargets();
  targets.emplace_back("cpu");
  return targets;
}

static void checkExact(Graph &graph, const Tensors &results) {
  graph.finish(results);
  Outcome expected = interpret(graph);
  auto check = [&](const std::vector<std::string> &targets) {
    for (const std::string &target : targets) {
      CAPTURE(target);
      CHECK(findDifference(compileAndRun(graph, target), expected) == "");
    }
  };
  check(simulatedTargets({75, 90}));
  for (Observation &tensor : expected)
    for (Number &x : tensor.array.values)
      x = std::abs(x) < FLT_MIN ? 0 : x;
  check(allTargets());
}

/// Each element of `result` is within `ulps` steps of FP32, or within `floor`.
static void checkAccuracy(Graph &graph, Tensor result, double ulps,
                          double floor = FLT_MIN) {
  graph.finish({result});
  Array expected = interpret(graph)[0].array;
  std::vector<std::string> targets = hostTargets();
  llvm::append_range(targets, simulatedTargets({90}));
  for (const std::string &target : targets) {
    Array actual = compileAndRun(graph, target)[0].array;
    for (int64_t i = 0; i < actual.size(); ++i) {
      Number a = actual[i], e = expected[i];
      Number allowed = ulps * reference::spacingAt(graph.getF32Type(), e);
      if (a == e || (std::isnan(a) && std::isnan(e)) ||
          std::abs(a - e) <= std::max<Number>(allowed, floor))
        continue;
      FAIL_CHECK(target << ": element " << i << " of "
                        << graph.arguments()[0][i] << " gives " << a
                        << ", which is " << a - e << " from " << e);
      break;
    }
  }
}

/// Every pair of `values`, as two arguments.
static std::pair<Tensor, Tensor> pairsOf(Graph &graph, const Numbers &values,
                                         Type type) {
  Numbers lhs, rhs;
  for (Number a : values)
    for (Number b : values) {
      lhs.push_back(a);
      rhs.push_back(b);
    }
  return {graph.argument(vectorOf(lhs), type),
          graph.argument(vectorOf(rhs), type)};
}

TEST_CASE("Elementary functions are accurate over all of FP32") {
  using enum UnaryKind;
  for (UnaryKind kind :
       {Exp, Log, Sqrt, Tanh, Sigmoid, Erf, Floor, Ceil, Round})
    DYNAMIC_SECTION(stringifyEnum(kind).str()) {
      Graph graph;
      Numbers points = specialFloats;
      for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 400'009)
        if (float x = std::bit_cast<float, uint32_t>(bits); std::isnormal(x))
          points.push_back(x);
      for (double reach : {5, 110})
        llvm::append_range(points,
                           graph.drawFloats(5000, -reach, reach).values);
      bool isExact = llvm::is_contained({Sqrt, Floor, Ceil, Round}, kind);
      checkAccuracy(graph, unary(kind, graph.argument(vectorOf(points))),
                    isExact ? 0 : 8);
    }
}

TEST_CASE("Sine and cosine are accurate for rotary angles") {
  for (UnaryKind kind : {UnaryKind::Sin, UnaryKind::Cos}) {
    Graph graph;
    Array angles = graph.drawFloats(5000, -8192, 8192);
    angles[0] = INFINITY;
    angles[1] = NAN;
    checkAccuracy(graph, unary(kind, graph.argument(angles)), 0, 5e-7);
  }
}

TEST_CASE("Powers have the special cases of C") {
  Graph graph;
  auto [base, exponent] = pairsOf(
      graph,
      {0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 7.25, INFINITY, -INFINITY, NAN},
      graph.getF32Type());
  checkAccuracy(graph, pow(base, exponent), 32);
}

TEST_CASE("Arithmetic is exact at special values") {
  using enum BinaryKind;
  using enum Predicate;
  for (bool takesFloats : {true, false}) {
    CAPTURE(takesFloats);
    Graph graph;
    auto [a, b] = takesFloats
                      ? pairsOf(graph, specialFloats, graph.getF32Type())
                      : pairsOf(graph, specialIntegers, graph.getI64Type());
    Tensors results = {-a, abs(a), unary(UnaryKind::Relu, a)};
    for (BinaryKind kind : {Add, Sub, Mul, Div, Max, Min})
      results.push_back(binary(kind, a, b));
    for (Predicate predicate : {Eq, Ne, Lt, Le, Gt, Ge})
      results.push_back(compare(predicate, a, b));
    for (Type type : std::initializer_list<Type>{
             graph.getI1Type(), graph.getI64Type(), graph.getF32Type(),
             graph.getF16Type(), graph.getBF16Type()})
      results.push_back(ir::cast(a, type));
    checkExact(graph, results);
  }
}

TEST_CASE("Reductions keep a NaN or an infinity wherever it stands") {
  Graph graph;
  Tensors results;
  for (Number special : {NAN, INFINITY, -INFINITY}) {
    Array data = graph.drawIntegers({38, 38}, -9, 9);
    for (int64_t i = 1; i < 38; ++i)
      data.at({i, i}) = special;
    Tensor x = graph.argument(data);
    for (ReduceKind kind : {ReduceKind::Sum, ReduceKind::Max, ReduceKind::Min})
      for (int64_t axis : {0, 1})
        results.push_back(reduce(kind, x, axis));
  }
  checkExact(graph, results);
}

TEST_CASE("Casts round every half value and every tie as IEEE 754 does") {
  for (bool isF16 : {true, false}) {
    CAPTURE(isF16);
    Graph graph;
    Type f32 = graph.getF32Type();
    Type half = isF16 ? Type(graph.getF16Type()) : graph.getBF16Type();
    Numbers halves = specialFloats, probes = specialFloats;
    for (Number x = isF16 ? 0 : FLT_MIN; std::isfinite(x);
         x = reference::roundTo(half, x + reference::spacingAt(half, x))) {
      auto tie = static_cast<float>(x + reference::spacingAt(half, x) / 2);
      halves.insert(halves.end(), {x, -x});
      probes.insert(probes.end(), {tie, -tie, std::nextafter(tie, 0.0f),
                                   -std::nextafter(tie, INFINITY)});
    }
    Tensor wide = graph.argument(vectorOf(probes));
    Tensor narrow = graph.argument(vectorOf(halves), half);
    // The round trip never reaches memory, and must round all the same.
    checkExact(graph, {ir::cast(wide, half), ir::cast(narrow, f32),
                       ir::cast(ir::cast(-wide, half), f32)});
  }
}
