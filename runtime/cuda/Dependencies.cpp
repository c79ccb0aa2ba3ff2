//===- Dependencies.cpp - Which launches must wait for which --------------===//

#include "runtime/cuda/Dependencies.h"

#include <algorithm>

namespace demi::cuda {

void coalesce(std::vector<ByteRange> &ranges, uint64_t gap) {
  std::erase_if(ranges, [](ByteRange range) { return range.size() == 0; });
  std::ranges::sort(ranges, {}, &ByteRange::begin);
  size_t kept = 0;
  for (ByteRange range : ranges) {
    if (kept > 0 && range.begin <= ranges[kept - 1].end + gap)
      ranges[kept - 1].end = std::max(ranges[kept - 1].end, range.end);
    else
      ranges[kept++] = range;
  }
  ranges.resize(kept);
}

std::vector<std::vector<size_t>>
findDependencies(std::span<const Footprint> launches) {
  constexpr size_t wordBits = 64;
  std::vector<std::vector<size_t>> dependencies(launches.size());
  // For each launch, a bit for every one that it waits for, directly or not.
  std::vector<std::vector<uint64_t>> ancestors(launches.size());
  for (size_t later = 0; later < launches.size(); ++later) {
    std::vector<uint64_t> &reached = ancestors[later];
    reached.resize(later / wordBits + 1);
    // Going backwards, a launch is met after all that could imply it.
    for (size_t earlier = later; earlier-- > 0;) {
      uint64_t bit = uint64_t{1} << earlier % wordBits;
      if (reached[earlier / wordBits] & bit ||
          !conflict(launches[earlier], launches[later]))
        continue;
      dependencies[later].push_back(earlier);
      reached[earlier / wordBits] |= bit;
      for (size_t word = 0; word < ancestors[earlier].size(); ++word)
        reached[word] |= ancestors[earlier][word];
    }
  }
  return dependencies;
}

} // namespace demi::cuda
