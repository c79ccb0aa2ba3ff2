//===- GPULimits.h - What fusion knows of GPU kernels -----------*- C++ -*-===//

#ifndef DEMI_PASSES_FUSION_GPULIMITS_H
#define DEMI_PASSES_FUSION_GPULIMITS_H

#include <cstdint>

namespace demi {

/// The longest row that a block keeps in registers from stage to stage.
inline constexpr int64_t longestResidentRow = 8192;
/// The longest for which it has room for sums down the columns as well.
inline constexpr int64_t longestRowWithColumnSums = 4096;

} // namespace demi

#endif // DEMI_PASSES_FUSION_GPULIMITS_H
