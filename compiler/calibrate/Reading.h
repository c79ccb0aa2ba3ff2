//===- Reading.h - What a probe learns of a tensor --------------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_READING_H
#define DEMI_COMPILER_CALIBRATE_READING_H

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace demi::calibration {

enum class HalfFormat { FP16, BF16 };

/// Sums over every tensor that has passed one probe, in constant space.
class Reading {
public:
  /// Stores `values` in `result`, rounded to `format` if `rounds`.
  void record(std::span<const float> values, HalfFormat format, bool rounds,
              float *result);
  /// Adds the ranges and the sketch of `values`.
  void survey(std::span<const float> values);

  /// An estimate of the sum of squared differences between the values that two
  /// readings surveyed.
  double getSquaredDistance(const Reading &other) const;

  // From `record`.
  int64_t calls = 0, elements = 0;
  /// The sum of squares, and of the squares of what rounding takes or would
  /// take away. Like the sketch, they leave out masks and non-finite values.
  double energy = 0, loss = 0;
  int64_t nonFinite = 0;
  /// The values that rounding makes or would make infinite or zero.
  int64_t overflowed = 0, flushed = 0;

  // From `survey`.
  /// Of the finite magnitudes. It is negative if there were none.
  float largest = -1;
  /// Of the magnitudes above zero. It is infinite if there were none.
  float smallest = std::numeric_limits<float>::infinity();

private:
  /// A count sketch: sums of values under fixed random signs. It is linear, so
  /// two runs can be compared without keeping the tensors of either.
  std::vector<double> sketch;
  uint64_t sketchedBlocks = 0;
};

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_READING_H
