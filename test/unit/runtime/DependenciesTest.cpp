//===- DependenciesTest.cpp - The order among a graph's launches ----------===//

#include "runtime/cuda/Dependencies.h"

#include <bitset>
#include <catch2/catch_test_macros.hpp>
#include <random>

using namespace demi;
using namespace demi::cuda;

constexpr size_t memoryBytes = 200, launchCount = 150;
using Bytes = std::bitset<memoryBytes>;

static std::vector<ByteRange> randomRanges(std::mt19937 &random, int most) {
  std::vector<ByteRange> ranges(random() % (most + 1));
  for (ByteRange &range : ranges) {
    range.begin = random() % (memoryBytes - 8);
    range.end = range.begin + random() % 8;
  }
  return ranges;
}

static Bytes bytesOf(const std::vector<ByteRange> &ranges) {
  Bytes bytes;
  for (ByteRange range : ranges)
    for (uint64_t byte = range.begin; byte < range.end; ++byte)
      bytes.set(byte);
  return bytes;
}

TEST_CASE("launches wait for exactly those that share a written byte") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<Footprint> launches(launchCount);
    std::vector<Bytes> written, touched;
    for (Footprint &launch : launches) {
      launch = {randomRanges(random, 3), randomRanges(random, 1 + trial % 2)};
      written.push_back(bytesOf(launch.writes));
      touched.push_back(written.back() | bytesOf(launch.reads));
    }
    std::vector<std::vector<size_t>> found = findDependencies(launches);

    // A transitive reduction is unique: the conflicts that no path implies.
    std::vector<std::bitset<launchCount>> ancestors(launchCount);
    for (size_t i = 0; i < launchCount; ++i) {
      std::bitset<launchCount> conflicts, implied, edges;
      for (size_t j = 0; j < i; ++j) {
        if (((written[i] & touched[j]) | (touched[i] & written[j])).any()) {
          conflicts.set(j);
          implied |= ancestors[j];
        }
      }
      ancestors[i] = conflicts | implied;
      for (size_t j : found[i])
        edges.set(j);
      REQUIRE(edges == (conflicts & ~implied));
      REQUIRE(edges.count() == found[i].size());
    }
  }
}

TEST_CASE("coalesced ranges hold the same bytes, and keep apart") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<ByteRange> ranges = randomRanges(random, 30);
    Bytes before = bytesOf(ranges);
    uint64_t gap = trial % 3;
    coalesce(ranges, gap);
    REQUIRE((gap == 0 ? bytesOf(ranges) : bytesOf(ranges) & before) == before);
    for (size_t i = 1; i < ranges.size(); ++i)
      REQUIRE(ranges[i].begin > ranges[i - 1].end + gap);
  }
}
