//===- Weights.h - Puts saved weights into a program ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_WEIGHTS_H
#define DEMI_RUNTIME_TRAIN_WEIGHTS_H

#include "runtime/Runtime.h"
#include "runtime/data/DataFile.h"

#include <algorithm>

namespace demi {

/// Whether variables of this role are the model's own, under its names.
inline bool isWeight(format::Role role) {
  return role == format::Role::Parameter || role == format::Role::Frozen ||
         role == format::Role::Statistic;
}

/// Whether a run changes the variable, and needs it in order to go on.
inline bool isProgress(const format::VariableT &variable) {
  using enum format::Role;
  if (variable.role == Control)
    return std::ranges::count(control::progress, variable.name) > 0;
  return variable.role == Parameter || variable.role == Statistic ||
         variable.role == Moment;
}

/// Replaces the weights that the file has arrays for, and returns the names of
/// the others. Unless each array is a weight of the right shape, it throws and
/// changes nothing. It ends all views, as `Runtime::releaseViews` does.
std::vector<std::string> loadWeights(Runtime &runtime, DataFile &file);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_WEIGHTS_H
