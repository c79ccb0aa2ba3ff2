//===- Dependencies.h - Which launches must wait for which ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_DEPENDENCIES_H
#define DEMI_RUNTIME_CUDA_DEPENDENCIES_H

#include "runtime/core/Footprint.h"

#include <cstddef>

namespace demi::cuda {

/// Sorts the ranges, drops the empty ones, and joins those that are at most
/// `gap` bytes apart.
void coalesce(std::vector<ByteRange> &ranges, uint64_t gap = 0);

/// For each launch, the earlier ones that it must wait for, so that any order
/// which obeys them computes what the given order does. None is implied by the
/// others.
std::vector<std::vector<size_t>>
findDependencies(std::span<const Footprint> launches);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_DEPENDENCIES_H
