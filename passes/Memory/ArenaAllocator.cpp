//===- ArenaAllocator.cpp - Offsets in a growing arena --------------------===//

#include "passes/Memory/ArenaAllocator.h"

#include "llvm/Support/MathExtras.h"

using namespace demi;

int64_t ArenaAllocator::roundUp(int64_t bytes) const {
  return static_cast<int64_t>(llvm::alignTo(bytes, alignment));
}

void ArenaAllocator::addHole(int64_t offset, int64_t bytes) {
  sizeByOffset[offset] = bytes;
  bySizeThenOffset.emplace(bytes, offset);
}

int64_t ArenaAllocator::removeHole(int64_t offset) {
  int64_t bytes = sizeByOffset.extract(offset).mapped();
  bySizeThenOffset.erase({bytes, offset});
  return bytes;
}

int64_t ArenaAllocator::allocate(int64_t bytes) {
  bytes = roundUp(bytes);
  if (auto fit = bySizeThenOffset.lower_bound({bytes, 0});
      fit != bySizeThenOffset.end()) {
    int64_t offset = fit->second;
    if (int64_t rest = removeHole(offset) - bytes)
      addHole(offset + bytes, rest);
    return offset;
  }
  if (auto last = sizeByOffset.rbegin();
      last != sizeByOffset.rend() && last->first + last->second == end)
    end -= removeHole(last->first);
  return std::exchange(end, end + bytes);
}

void ArenaAllocator::release(int64_t offset, int64_t bytes) {
  bytes = roundUp(bytes);
  if (sizeByOffset.contains(offset + bytes))
    bytes += removeHole(offset + bytes);
  if (auto next = sizeByOffset.lower_bound(offset);
      next != sizeByOffset.begin()) {
    auto [before, size] = *std::prev(next);
    if (before + size == offset) {
      bytes += removeHole(before);
      offset = before;
    }
  }
  addHole(offset, bytes);
}
