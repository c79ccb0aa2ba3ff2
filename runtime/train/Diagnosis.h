//===- Diagnosis.h - Why a step was not finite ------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_DIAGNOSIS_H
#define DEMI_RUNTIME_TRAIN_DIAGNOSIS_H

#include "runtime/train/Reference.h"

namespace demi {

struct Diagnosis {
  StepResult::Overflow cause = StepResult::Overflow::Model;
  /// Empty if no node is at fault, or none is known.
  std::string node = {};
  /// With `Precision`, what to widen, each for when the one before does not
  /// help: the nodes whose values FP32 shows to be too large, those around the
  /// fault, and all that ran before it, from the last.
  std::vector<std::string> large = {}, surroundings = {}, earlier = {};
  /// As in `StepResult`.
  bool isUnconfirmed = false;
};

/// Replays a step that halted and has been rewound. It changes nothing.
Diagnosis diagnose(const StepResult &failed, const Runtime &runtime,
                   StepRunner &runner, Reference &reference);

/// The likeliest cause, where a step cannot be replayed or need not be.
StepResult::Overflow inferCause(const StepResult &failed,
                                const Runtime &runtime, bool isSteered);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_DIAGNOSIS_H
