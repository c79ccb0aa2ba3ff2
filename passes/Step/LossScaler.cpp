//===- LossScaler.cpp - Steering the loss scale in the step ---------------===//
//
// Every factor is a power of two, so scaling and unscaling round nothing.
//
//===----------------------------------------------------------------------===//

#include "passes/Step/LossScaler.h"

#include "runtime/format/Controls.h"

#include <numbers>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Low enough that a usual model skips no step to find its scale.
static constexpr float firstScale = 0x1p12F;
/// The floor is below 1 for losses whose own gradients overflow FP16.
static constexpr double floorScale = 0x1p-14, capScale = 0x1p48;
static constexpr double growthInterval = 500;

// Below zero, the count of clean steps says that the scale is still searching.
// Steps of a factor of two would cost a tiny loss thousands of underflows, and
// a huge one a dozen batches.
/// While the scaled gradients' norm is below 1, leap toward `targetNorm`.
static constexpr float rising = -1;
static constexpr double targetNorm = 0x1p8, longestLeap = 0x1p16;
/// Gradients overflowed before any settled step: drop until a step is clean.
static constexpr double falling = -2, drop = 0x1p-4;

LossScaler::LossScaler(TensorBuilder &builder, VariableTable &variables,
                       bool dynamic)
    : scaleVariable(variables.getControl(control::lossScale, 1)),
      dynamicVariable(variables.getControl(control::dynamicLossScale, dynamic)),
      cleanVariable(variables.getControl(control::cleanSteps, rising)),
      scale(builder.read(scaleVariable)), inverse(1.0 / scale) {
  scaleVariable.setInitialAttr(DenseElementsAttr::get(
      scaleVariable.getType(), dynamic ? firstScale : 1.0F));
}

static Tensor roundDownToPowerOfTwo(Tensor x) {
  return pow(2.0, unary(UnaryKind::Floor, log(x) * std::numbers::log2e));
}

void LossScaler::steer(const Outcome &step) {
  TensorBuilder &b = scale.builder();
  Tensor clean = b.read(cleanVariable);
  Tensor scaledNorm = step.gradientNorm * scale;
  Tensor leaps = equal(clean, rising);
  leaps = leaps & (scaledNorm < 1.0);
  Tensor leap =
      minimum(roundDownToPowerOfTwo(targetNorm / scaledNorm), longestLeap);
  Tensor streak = maximum(clean, 0.0) + 1.0;
  Tensor grows = streak >= growthInterval;
  Tensor raise = select(leaps, leap, select(grows, 2.0, 1.0));
  Tensor afterClean = select(leaps, rising, select(grows, 0.0, streak));

  // A loss that is not finite is no fault of the scale, which may therefore
  // rise again as soon as the loss recovers.
  Tensor drops = step.isLossFinite & (clean < 0.0);
  Tensor lower = select(drops, drop, 0.5);
  Tensor afterOverflow =
      select(drops, falling, select(step.isLossFinite, 0.0, rising));

  Tensor nextScale = scale * select(step.isFinite, raise, lower);
  nextScale = minimum(maximum(nextScale, floorScale), capScale);
  Tensor nextClean = select(step.isFinite, afterClean, afterOverflow);
  Tensor informative = step.isCounted | ~step.isFinite;
  Tensor steers = informative & (b.read(dynamicVariable) > 0.0);
  b.write(scaleVariable, select(steers, nextScale, scale));
  b.write(cleanVariable, select(steers, nextClean, clean));
}
