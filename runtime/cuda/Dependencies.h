//===- Dependencies.h - Which launches must wait for which ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_DEPENDENCIES_H
#define DEMI_RUNTIME_CUDA_DEPENDENCIES_H

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace demi::cuda {

/// The addresses from `begin` to `end - 1`.
struct ByteRange {
  uint64_t size() const { return end - begin; }
  bool operator==(const ByteRange &) const = default;

  uint64_t begin, end;
};

/// Sorts the ranges, drops the empty ones, and joins those that are at most
/// `gap` bytes apart.
void coalesce(std::vector<ByteRange> &ranges, uint64_t gap = 0);

/// The memory that a launch uses.
struct Footprint {
  std::vector<ByteRange> reads, writes;
};

/// For each launch, the earlier ones that it must wait for, so that any order
/// which obeys them computes what the given order does. None is implied by the
/// others.
std::vector<std::vector<size_t>>
findDependencies(std::span<const Footprint> launches);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_DEPENDENCIES_H
