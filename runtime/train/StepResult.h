//===- StepResult.h - How one step went -------------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_STEPRESULT_H
#define DEMI_RUNTIME_TRAIN_STEPRESULT_H

#include "runtime/train/Samples.h"

#include <cmath>

namespace demi {

struct StepResult {
  /// Why a step was not finite.
  enum class Overflow { None, LossScale, Precision, Model, Data };

  bool isFinite() const {
    return std::isfinite(loss) && std::isfinite(gradientNorm);
  }

  /// From 1.
  int64_t step = 0;
  int64_t samples = 0;
  /// How many processes took the step, and this one's part of `samples`.
  int64_t ranks = 1, localSamples = 0;
  float loss = 0, learningRate = 0, lossScale = 1, gradientNorm = 0;
  /// The terms that `loss` is the mean of.
  float count = 0;
  bool skipped = false;
  Overflow overflow = Overflow::None;
  /// Set with `Overflow::Data`.
  std::optional<NonFinite> badData;
  /// With `Precision` or `Model`, the node at fault, if it is known.
  std::string node;
  /// With `Model`: no FP32 step has confirmed it, so it may be `Precision`.
  bool isUnconfirmed = false;
  /// The nodes that this step widened, before it was taken again.
  std::vector<std::string> widened;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_STEPRESULT_H
