//===- Packing.cpp - Places for buffers with known lives ------------------===//

#include "passes/Memory/Packing.h"

#include "passes/Memory/ArenaAllocator.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

using namespace demi;
using llvm::ArrayRef;

/// Packing by priority takes quadratic time, about 0.1 s for this many.
static constexpr size_t mostToPrioritize = 1 << 13;

int64_t demi::findPeak(ArrayRef<Lifetime> buffers) {
  std::vector<int64_t> changes;
  for (auto [bytes, first, last] : buffers) {
    changes.resize(std::max(changes.size(), last + 2));
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  int64_t live = 0, peak = 0;
  for (int64_t change : changes)
    peak = std::max(peak, live += change);
  return peak;
}

/// As an allocator would at run time. A buffer tends to get the place of one
/// that has just died, which is still in the cache.
static Packing packInOrder(ArrayRef<Lifetime> buffers) {
  ArenaAllocator arena(/*alignment=*/1);
  std::multimap<size_t, size_t> byLast;
  Packing packing;
  for (auto [index, buffer] : llvm::enumerate(buffers)) {
    while (!byLast.empty() && byLast.begin()->first < buffer.first) {
      size_t dead = byLast.extract(byLast.begin()).mapped();
      arena.release(packing.offsets[dead], buffers[dead].bytes);
    }
    packing.offsets.push_back(buffer.bytes ? arena.allocate(buffer.bytes) : 0);
    if (buffer.bytes)
      byLast.emplace(buffer.last, index);
  }
  packing.bytes = arena.size();
  return packing;
}

/// Gives each buffer the lowest place that those of higher priority leave.
static Packing packByPriority(ArrayRef<Lifetime> buffers,
                              double (*priority)(const Lifetime &)) {
  auto order = llvm::to_vector(llvm::seq(buffers.size()));
  llvm::stable_sort(order, [&](size_t lhs, size_t rhs) {
    return priority(buffers[lhs]) > priority(buffers[rhs]);
  });
  struct Placed {
    int64_t offset;
    Lifetime life;
  };
  std::vector<Placed> byOffset;
  Packing packing{std::vector<int64_t>(buffers.size())};
  for (size_t index : order) {
    const Lifetime &life = buffers[index];
    int64_t offset = 0;
    for (const Placed &other : byOffset) {
      if (offset + life.bytes <= other.offset)
        break;
      if (other.life.first <= life.last && life.first <= other.life.last)
        offset = std::max(offset, other.offset + other.life.bytes);
    }
    byOffset.insert(
        std::ranges::upper_bound(byOffset, offset, {}, &Placed::offset),
        {offset, life});
    packing.offsets[index] = offset;
    packing.bytes = std::max(packing.bytes, offset + life.bytes);
  }
  return packing;
}

static double bySize(const Lifetime &life) {
  return static_cast<double>(life.bytes);
}

/// Lives that nest, as those of activations do, then pack with no gap.
static double byLength(const Lifetime &life) {
  return static_cast<double>(life.last - life.first + 1);
}

static double byArea(const Lifetime &life) {
  return bySize(life) * byLength(life);
}

Packing demi::pack(ArrayRef<Lifetime> buffers) {
  Packing best = packInOrder(buffers);
  int64_t peak = findPeak(buffers);
  for (auto *priority : {bySize, byArea, byLength}) {
    if (best.bytes <= peak + peak / 100 || buffers.size() > mostToPrioritize)
      break;
    if (Packing other = packByPriority(buffers, priority);
        other.bytes < best.bytes)
      best = std::move(other);
  }
  return best;
}
