//===- ArenaAllocator.h - Offsets in a growing arena ------------*- C++ -*-===//

#ifndef DEMI_PASSES_MEMORY_ARENAALLOCATOR_H
#define DEMI_PASSES_MEMORY_ARENAALLOCATOR_H

#include <cstdint>
#include <map>
#include <set>

namespace demi {

/// Hands out aligned ranges by best fit, and grows the arena when none fits.
class ArenaAllocator {
public:
  explicit ArenaAllocator(int64_t alignment = 64) : alignment(alignment) {}

  int64_t allocate(int64_t bytes);
  void release(int64_t offset, int64_t bytes);
  int64_t size() const { return end; }

private:
  int64_t roundUp(int64_t bytes) const;
  void addHole(int64_t offset, int64_t bytes);
  /// Returns the hole's size.
  int64_t removeHole(int64_t offset);

  int64_t alignment, end = 0;
  std::map<int64_t, int64_t> sizeByOffset;
  std::set<std::pair<int64_t, int64_t>> bySizeThenOffset;
};

} // namespace demi

#endif // DEMI_PASSES_MEMORY_ARENAALLOCATOR_H
