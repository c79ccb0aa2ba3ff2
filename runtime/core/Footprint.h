//===- Footprint.h - The memory that a launch uses --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_FOOTPRINT_H
#define DEMI_RUNTIME_CORE_FOOTPRINT_H

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace demi {

/// The addresses from `begin` to `end - 1`.
struct ByteRange {
  uint64_t size() const { return end - begin; }
  bool operator==(const ByteRange &) const = default;

  uint64_t begin, end;
};

struct Footprint {
  std::vector<ByteRange> reads, writes;
};

inline bool overlap(std::span<const ByteRange> first,
                    std::span<const ByteRange> second) {
  for (ByteRange a : first)
    for (ByteRange b : second)
      if (std::max(a.begin, b.begin) < std::min(a.end, b.end))
        return true;
  return false;
}

/// Whether the order of the two launches matters.
inline bool conflict(const Footprint &a, const Footprint &b) {
  return overlap(a.writes, b.reads) || overlap(a.reads, b.writes) ||
         overlap(a.writes, b.writes);
}

} // namespace demi

#endif // DEMI_RUNTIME_CORE_FOOTPRINT_H
