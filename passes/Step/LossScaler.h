//===- LossScaler.h - Steering the loss scale in the step -------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_LOSSSCALER_H
#define DEMI_PASSES_STEP_LOSSSCALER_H

#include "dialects/demi/Tensor.h"
#include "dialects/demi/VariableTable.h"

namespace demi {

/// The loss scale, within one function.
class LossScaler {
public:
  /// Reads the scale, and sets the controls' defaults: a steered scale if
  /// `dynamic`, and otherwise a fixed scale of 1.
  LossScaler(ir::TensorBuilder &builder, ir::VariableTable &variables,
             bool dynamic);

  ir::Tensor getScale() const { return scale; }
  ir::Tensor getInverse() const { return inverse; }

  /// Scalars that describe a step.
  struct Outcome {
    /// Whether the loss is finite, and whether the gradients are too.
    ir::Tensor isLossFinite, isFinite;
    /// Whether there was a label to learn from.
    ir::Tensor isCounted;
    /// Unscaled.
    ir::Tensor gradientNorm;
  };
  /// Whether an overflow of this step would be the kind that a steered scale
  /// meets now and then: of the gradients alone, and long after one that
  /// proved to be so.
  ir::Tensor isRoutine(const Outcome &step) const;
  /// Writes the next step's scale, where `allowed`.
  void steer(const Outcome &step, ir::Tensor allowed);

private:
  ir::VariableOp scaleVariable, peakVariable, cleanVariable;
  ir::Tensor scale, inverse, isDynamic, peak, target, clean;
};

} // namespace demi

#endif // DEMI_PASSES_STEP_LOSSSCALER_H
