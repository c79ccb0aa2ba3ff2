//===- Contents.h - What a tensor of floats holds ---------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_CONTENTS_H
#define DEMI_RUNTIME_TRAIN_CONTENTS_H

#include "runtime/format/Program.h"

#include <algorithm>
#include <span>

namespace demi {

struct Contents {
  /// A type that is not a float's holds nothing of this.
  static Contents of(std::span<const std::byte> elements,
                     format::ElementType type);

  double largest() const { return std::max(largestAbove, largestBelow); }
  /// Whether it holds what no mask does.
  bool isBroken() const { return hasNaN || hasPlusInfinity; }
  bool isFinite() const { return !isBroken() && !hasMinusInfinity; }

  /// Finite magnitudes, or 0 where there are none: the largest on each side of
  /// zero, and the smallest that is not zero.
  double largestAbove = 0, largestBelow = 0, smallest = 0;
  bool hasNaN = false, hasPlusInfinity = false, hasMinusInfinity = false;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_CONTENTS_H
