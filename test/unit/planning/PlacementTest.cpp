//===- PlacementTest.cpp - Placement, by brute force ----------------------===//

#include "passes/Precision/Placement.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <optional>
#include <random>

using namespace demi;
using Pin = PlacementProblem::Pin;

/// Bit `i` of `half` is node `i`. Nothing if the choice breaks a rule.
static std::optional<int64_t> costOf(const PlacementProblem &problem,
                                     unsigned half) {
  auto isHalf = [&](unsigned node) { return (half >> node & 1) != 0; };
  int64_t cost = 0;
  for (unsigned i = 0; i < problem.nodes.size(); ++i) {
    if (problem.nodes[i].pin == (isHalf(i) ? Pin::Full : Pin::Half))
      return std::nullopt;
    cost += isHalf(i) ? 0 : problem.nodes[i].fullCost;
  }
  for (auto [node, required] : problem.implications)
    if (isHalf(node) && !isHalf(required))
      return std::nullopt;
  for (const auto &value : problem.values)
    if (std::ranges::any_of(value.nodes, isHalf) &&
        !std::ranges::all_of(value.nodes, isHalf))
      cost += value.castCost;
  return cost;
}

static PlacementProblem drawProblem(std::mt19937 &random) {
  auto below = [&](unsigned bound) {
    return static_cast<unsigned>(random() % bound);
  };
  PlacementProblem problem;
  unsigned count = 2 + below(9);
  for (unsigned i = 0; i < count; ++i) {
    Pin pin = below(2) ? Pin::Free : below(2) ? Pin::Half : Pin::Full;
    problem.nodes.push_back({pin, below(3) ? 0 : below(4)});
    problem.values.push_back({{i}, below(6)});
    for (unsigned readers = below(4); readers > 0; --readers)
      problem.values.back().nodes.push_back(below(count));
    if (pin == Pin::Free && below(3) == 0)
      problem.implications.emplace_back(i, below(count));
  }
  return problem;
}

TEST_CASE("placement finds the best answer with the fewest half nodes") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    CAPTURE(trial);
    PlacementProblem problem = drawProblem(random);
    int64_t least = INT64_MAX;
    unsigned halfInEveryBest = 0;
    for (unsigned half = 0; half < 1U << problem.nodes.size(); ++half) {
      std::optional<int64_t> cost = costOf(problem, half);
      if (!cost || *cost > least)
        continue;
      halfInEveryBest = *cost < least ? half : halfInEveryBest & half;
      least = *cost;
    }
    unsigned solved = 0, bit = 0;
    for (bool isHalf : problem.solve())
      solved |= unsigned{isHalf} << bit++;
    REQUIRE(costOf(problem, solved) == least);
    REQUIRE(solved == halfInEveryBest);
  }
}

TEST_CASE("a long chain is cut at its narrowest value") {
  constexpr unsigned length = 200'000, narrowest = 123'456;
  PlacementProblem problem;
  problem.nodes.resize(length);
  problem.nodes.front().pin = Pin::Half;
  problem.nodes.back().pin = Pin::Full;
  for (unsigned i = 0; i + 1 < length; ++i)
    problem.values.push_back({{i, i + 1}, i == narrowest ? 1 : 2});
  CHECK(std::ranges::count(problem.solve(), true) == narrowest + 1);
}
