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
/// What the loss is multiplied by before the backward pass.
inline constexpr std::string_view lossScale = "loss_scale";
/// 1 if the step steers the loss scale, 0 if the scale is fixed.
inline constexpr std::string_view dynamicLossScale = "dynamic_loss_scale";

// What the step keeps for itself.
/// I64: the updates made so far, which leaves out skipped steps.
inline constexpr std::string_view updateCount = "update_count";
/// F32: the clean steps since the scale last changed, or below 0 while the
/// scale is searching.
inline constexpr std::string_view cleanSteps = "clean_steps";
/// I64: dropout's counter. Set it to seed a run; each call that draws adds one.
inline constexpr std::string_view randomCounter = "random_counter";

} // namespace demi::control

#endif // DEMI_RUNTIME_FORMAT_CONTROLS_H
