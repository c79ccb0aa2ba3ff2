//===- Losses.h - Losses, as formulas ---------------------------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_LOSSES_H
#define DEMI_PASSES_STEP_LOSSES_H

#include "dialects/demi/Tensor.h"

namespace demi {

/// The label that cross-entropy leaves out.
inline constexpr int64_t ignoredLabel = -100;

/// FP32 scalars that describe a batch.
struct Loss {
  ir::Tensor mean;
  /// The terms in the mean.
  ir::Tensor count;
  /// How many of them a classifier got right. Null for other losses.
  ir::Tensor correct = {};
};

/// The mean of `terms`, each of which counts.
Loss meanOf(ir::Tensor terms);
/// Classes lie on the last axis of `logits`, which `labels` lacks.
Loss crossEntropy(ir::Tensor logits, ir::Tensor labels);
Loss binaryCrossEntropy(ir::Tensor logits, ir::Tensor labels);
Loss meanSquaredError(ir::Tensor output, ir::Tensor labels);

} // namespace demi

#endif // DEMI_PASSES_STEP_LOSSES_H
