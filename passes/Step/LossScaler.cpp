//===- LossScaler.cpp - Steering the loss scale in the step ---------------===//
//
// The scale brings the largest recent gradient norm up to `scaled_peak`, so it
// falls before growing gradients overflow, and never probes for the limit. The
// norm costs nothing, since the finite check needs it anyway. How far it lies
// from the largest gradient that is stored in half is for the host to measure.
//
// The scale is a power of two, so scaling and unscaling round nothing.
//
//===----------------------------------------------------------------------===//

#include "passes/Step/LossScaler.h"

#include "runtime/format/Controls.h"
#include "runtime/format/LossScale.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Where the host has measured nothing, these suit a usual model.
static constexpr float firstScale = 0x1p12F, firstScaledPeak = 0x1p10F;
static constexpr double longestLeap = 0x1p16;
/// The steps in which a peak fades to half. Gradients that overflow at the next
/// higher scale therefore cost at most one step in so many.
static constexpr double halfLife = 500;
/// A peak this far above the present norm was a spike, and would make the
/// gradients underflow for thousands of steps. It fades sooner, but not within
/// a run of easy batches.
static constexpr double spikeRatio = 0x1p16, spikeHalfLife = 16;
/// An overflow that comes sooner than this after another is not routine.
static constexpr double routineGap = 100;
/// How fast the scale falls while overflows follow each other.
static constexpr double steepFall = 0x1p-4;

LossScaler::LossScaler(TensorBuilder &builder, VariableTable &variables,
                       bool dynamic)
    : scaleVariable(variables.getControl(control::lossScale, 1)),
      peakVariable(variables.getControl(control::gradientPeak, 0)),
      cleanVariable(variables.getControl(control::cleanSteps, 0)),
      scale(builder.read(scaleVariable)), inverse(1.0 / scale),
      isDynamic(builder.read(variables.getControl(control::dynamicLossScale,
                                                  dynamic)) > 0.0),
      peak(builder.read(peakVariable)),
      target(builder.read(
          variables.getControl(control::scaledPeak, firstScaledPeak))),
      clean(builder.read(cleanVariable)) {
  scaleVariable.setInitialAttr(DenseElementsAttr::get(
      scaleVariable.getType(), dynamic ? firstScale : 1.0F));
}

Tensor LossScaler::isRoutine(const Outcome &step) const {
  Tensor canFall = isDynamic & (scale > floorScale);
  Tensor isIsolated = clean >= routineGap;
  return step.isLossFinite & canFall & isIsolated;
}

static Tensor roundDownToPowerOfTwo(Tensor x) {
  // The logarithm is inexact, and a power of two must stay what it is.
  constexpr double slack = 1e-4;
  return pow(2.0,
             unary(UnaryKind::Floor, log(x) * std::numbers::log2e + slack));
}

void LossScaler::steer(const Outcome &step, Tensor allowed) {
  Tensor norm = step.gradientNorm;
  Tensor faded = peak * std::exp2(-1 / halfLife);
  Tensor plausible = select(norm > 0.0, norm * spikeRatio, peak);
  plausible = maximum(plausible, peak * std::exp2(-1 / spikeHalfLife));
  Tensor peakIfClean = maximum(norm, minimum(faded, plausible));
  Tensor wanted = target / peakIfClean;
  wanted = minimum(wanted, scale * longestLeap);
  Tensor scaleIfClean =
      roundDownToPowerOfTwo(minimum(maximum(wanted, floorScale), capScale));
  // Only the host starts this count, once it has seen the scale at fault. Any
  // other overflow may be the model's, and must not shrink the scale for ever.
  Tensor streak = select(clean > 0.0, clean + 1.0, 0.0);

  Tensor scaleIfNot =
      maximum(scale * select(clean < 0.0, steepFall, 0.5), floorScale);
  Tensor peakIfNot = target / scaleIfNot;

  // A loss that is not finite is no fault of the scale, and a batch with no
  // counted label says nothing about it.
  Tensor informs = step.isCounted | ~step.isFinite;
  Tensor steers = allowed & isDynamic & step.isLossFinite & informs;
  auto write = [&](VariableOp variable, Tensor old, Term ifClean, Term ifNot) {
    Tensor next = select(step.isFinite, ifClean, ifNot);
    old.builder().write(variable, select(steers, next, old));
  };
  write(scaleVariable, scale, scaleIfClean, scaleIfNot);
  write(peakVariable, peak, peakIfClean, peakIfNot);
  write(cleanVariable, clean, streak, -1.0);
}
