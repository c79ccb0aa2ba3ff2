//===- PackingTest.cpp - Buffers that live together lie apart -------------===//

#include "passes/Memory/Packing.h"

#include <catch2/catch_test_macros.hpp>

#include <random>

using namespace demi;

TEST_CASE("buffers are apart while both live, and waste little") {
  std::mt19937 random(1);
  int64_t allPacked = 0, allPeaks = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> buffers;
    for (size_t time = 0, end = random() % 60; time < end; time += random() % 2)
      buffers.push_back(
          {static_cast<int64_t>(random() % 5 << random() % 8) * 64, time,
           time + random() % (1 << random() % 6)});
    Packing packing = pack(buffers);

    int64_t peak = 0;
    for (size_t i = 0; i < buffers.size(); ++i) {
      int64_t begin = packing.offsets[i], end = begin + buffers[i].bytes;
      int64_t live = buffers[i].bytes;
      bool isApart = true;
      for (size_t j = 0; j < i; ++j) {
        if (buffers[j].last < buffers[i].first)
          continue;
        live += buffers[j].bytes;
        isApart &= end <= packing.offsets[j] ||
                   packing.offsets[j] + buffers[j].bytes <= begin;
      }
      REQUIRE(isApart);
      REQUIRE(begin % 64 == 0);
      REQUIRE(end <= packing.bytes);
      peak = std::max(peak, live);
    }
    REQUIRE(findPeak(buffers) == peak);
    allPacked += packing.bytes;
    allPeaks += peak;
  }
  CHECK(allPacked <= allPeaks + allPeaks / 50);
}

TEST_CASE("a late, large buffer takes the place of early ones") {
  // In order of birth, the second would part the room that the last needs.
  std::vector<Lifetime> buffers = {{4, 0, 1}, {1, 1, 3}, {4, 1, 2}, {8, 3, 3}};
  CHECK(pack(buffers).bytes == 9);
}
