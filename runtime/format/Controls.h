//===- Controls.h - Scalars that steer a compiled step ----------*- C++ -*-===//
//
// A step reads these variables each time it runs, so changing one needs no
// recompilation. Their initial values are the defaults. A program has only
// those that it reads.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_FORMAT_CONTROLS_H
#define DEMI_RUNTIME_FORMAT_CONTROLS_H

#include <string_view>

namespace demi::control {

// Settings, all F32.
inline constexpr std::string_view learningRate = "lr";
inline constexpr std::string_view weightDecay = "weight_decay";
/// SGD only.
inline constexpr std::string_view momentum = "momentum";
/// What the rate does after warming up: a `Schedule`.
inline constexpr std::string_view schedule = "schedule";
/// The updates over which the rate rises from 0, and those of the whole run.
inline constexpr std::string_view warmupUpdates = "warmup_updates";
inline constexpr std::string_view totalUpdates = "total_updates";
/// The norm that unscaled gradients are cut back to; 0 for none.
inline constexpr std::string_view clipNorm = "clip_norm";
/// 1 if a step that needs a diagnosis is to set `halted`.
inline constexpr std::string_view watch = "watch";
/// 1 if the step steers the loss scale, 0 if the scale is fixed.
inline constexpr std::string_view dynamicLossScale = "dynamic_loss_scale";

// What the step keeps for itself.
/// I64: the updates made so far, which leaves out skipped steps.
inline constexpr std::string_view updateCount = "update_count";
/// F32: what the loss is multiplied by before the backward pass.
inline constexpr std::string_view lossScale = "loss_scale";
/// F32: the largest unscaled gradient norm of late; 0 until one is known.
inline constexpr std::string_view gradientPeak = "gradient_peak";
/// F32: what a steered scale brings that peak up to.
inline constexpr std::string_view scaledPeak = "scaled_peak";
/// F32: counts clean steps from 1, where the host sets it once it has laid an
/// overflow to the scale. Otherwise it is 0, or below 0 straight after one.
inline constexpr std::string_view cleanSteps = "clean_steps";
/// F32: while it is 1, steps compute and change nothing but `randomCounter`.
/// Only the host clears it.
inline constexpr std::string_view halted = "halted";
/// I64: dropout's counter. Set it to seed a run; each call that draws adds one.
inline constexpr std::string_view randomCounter = "random_counter";

/// The controls that a run changes as it goes, which a checkpoint must hold.
inline constexpr std::string_view progress[] = {updateCount,  lossScale,
                                                gradientPeak, scaledPeak,
                                                cleanSteps,   randomCounter};

enum class Schedule { Constant, Linear, Cosine };

} // namespace demi::control

#endif // DEMI_RUNTIME_FORMAT_CONTROLS_H
