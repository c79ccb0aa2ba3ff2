//===- ScaleFit.h - The loss scale that suits a batch -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_SCALEFIT_H
#define DEMI_RUNTIME_TRAIN_SCALEFIT_H

#include "runtime/train/Reference.h"

namespace demi {

/// The gradients that a step stores in half, as measured by rehearsing it.
class ScaleFit {
public:
  /// Searches from `scale`. Absent if no scale gives finite gradients, or if
  /// they are all zero.
  static std::optional<ScaleFit> measure(StepRunner &runner, int64_t step,
                                         float scale);

  /// Asks FP32 about the layers whose gradients came out as zeros: they may
  /// have underflowed, or truly be zero, as beside a fresh LoRA matrix.
  void explainZeros(Reference &reference, int64_t step);

  /// It leaves room for larger gradients, but less of it where small ones are
  /// at risk. It need not be a power of two.
  double bestScale() const;
  /// Unscaled.
  double gradientNorm() const { return norm; }
  /// Names the layers that underflow at that scale. Empty if none does.
  std::string describeUnderflow() const;

private:
  /// All unscaled.
  double norm = 0, largest = 0;
  std::vector<std::pair<std::string, double>> largestByLayer;
};

/// The largest power of two that is no more than `scale`, within a steered
/// scale's bounds.
float roundScale(double scale);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_SCALEFIT_H
