//===- ContentsTest.cpp - Scans of tensors, against plain loops -----------===//

#include "runtime/train/Contents.h"

#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

using namespace demi;
using namespace demi::test;
using format::ElementType;

TEST_CASE("A scan finds the extremes of random bits") {
  ElementType type =
      GENERATE(ElementType::F32, ElementType::F16, ElementType::BF16);
  std::mt19937 random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    int64_t count = 1 + trial % 37;
    Tensor tensor{type, {count}};
    for (double &value : tensor.values) {
      constexpr double specials[] = {0, INFINITY, NAN};
      value = random() % 16 == 0
                  ? specials[random() % 3]
                  : std::ldexp(random() % 128,
                               static_cast<int>(random() % 34) - 24);
      value *= random() % 2 ? 1 : -1;
    }
    std::vector<std::byte> bytes(count * elementBytes(type));
    store(tensor, bytes);

    Contents expected;
    for (double value : tensor.values) {
      expected.hasNaN |= std::isnan(value);
      expected.hasPlusInfinity |= value == INFINITY;
      expected.hasMinusInfinity |= value == -INFINITY;
      if (!std::isfinite(value) || value == 0)
        continue;
      expected.largestAbove = std::max(expected.largestAbove, value);
      expected.largestBelow = std::max(expected.largestBelow, -value);
      if (expected.smallest == 0 || std::abs(value) < expected.smallest)
        expected.smallest = std::abs(value);
    }
    auto fields = [](const Contents &c) {
      return std::tie(c.largestAbove, c.largestBelow, c.smallest, c.hasNaN,
                      c.hasPlusInfinity, c.hasMinusInfinity);
    };
    Contents found = Contents::of(bytes, type);
    CAPTURE(trial, tensor.values);
    REQUIRE(fields(found) == fields(expected));
  }
}
