//===- ScaleFit.h - The loss scale that suits a batch -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_SCALEFIT_H
#define DEMI_RUNTIME_TRAIN_SCALEFIT_H

#include "runtime/train/Reference.h"

namespace demi {

/// Sets a steered scale's controls from the gradients of `step`. Returns false,
/// having changed nothing, if that step has none to measure.
bool startScale(Runtime &runtime, StepRunner &runner, Reference &reference,
                int64_t step, std::vector<std::string> &warnings);

/// Lowers a steered scale that has proved too high for `step`.
void lowerScale(Runtime &runtime, StepRunner &runner, int64_t step);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_SCALEFIT_H
