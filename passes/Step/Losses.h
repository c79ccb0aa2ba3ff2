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
/// An output that the graph computes as its loss, on a batch of `rows` samples.
Loss ownLoss(ir::Tensor output, int64_t rows);
/// Classes lie on the last axis of `logits`, which `labels` lacks. With
/// `shift`, each position of the labels' last axis takes the next one's. All
/// classes share `smoothing` of each label's weight.
Loss crossEntropy(ir::Tensor logits, ir::Tensor labels, bool shift,
                  double smoothing);
Loss binaryCrossEntropy(ir::Tensor logits, ir::Tensor labels);
Loss meanSquaredError(ir::Tensor output, ir::Tensor labels);

} // namespace demi

#endif // DEMI_PASSES_STEP_LOSSES_H
