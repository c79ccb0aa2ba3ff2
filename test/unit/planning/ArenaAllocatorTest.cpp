//===- ArenaAllocatorTest.cpp - Offsets never overlap ---------------------===//

#include "passes/Memory/ArenaAllocator.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <random>
#include <vector>

using namespace demi;

TEST_CASE("live ranges are aligned and apart, and holes merge") {
  struct Range {
    int64_t offset, bytes;
  };
  std::mt19937 random(1);
  ArenaAllocator arena;
  std::vector<Range> live;
  for (int step = 0; step < 5000; ++step) {
    if (!live.empty() && random() % 2 == 0) {
      std::swap(live[random() % live.size()], live.back());
      arena.release(live.back().offset, live.back().bytes);
      live.pop_back();
      continue;
    }
    auto bytes = static_cast<int64_t>(1 + random() % 1000);
    int64_t offset = arena.allocate(bytes);
    REQUIRE(offset % 64 == 0);
    REQUIRE(offset + bytes <= arena.size());
    REQUIRE(std::ranges::none_of(live, [&](Range other) {
      return offset < other.offset + other.bytes &&
             other.offset < offset + bytes;
    }));
    live.push_back({offset, bytes});
  }
  for (Range range : live)
    arena.release(range.offset, range.bytes);
  int64_t size = arena.size();
  CHECK(arena.allocate(size + 64) == 0);
  CHECK(arena.size() == size + 64);
}
