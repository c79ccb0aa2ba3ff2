//===- Weights.h - Puts saved weights into a program ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_WEIGHTS_H
#define DEMI_RUNTIME_TRAIN_WEIGHTS_H

#include "runtime/Runtime.h"
#include "runtime/data/DataFile.h"
#include "runtime/format/Roles.h"

#include <algorithm>

namespace demi {

/// Whatever its role, which may differ between compilations. Null if there is
/// none.
const format::VariableT *findWeight(const Runtime &runtime,
                                    std::string_view name);

/// Whether a run changes the variable, and needs it in order to go on.
inline bool isProgress(const format::VariableT &variable) {
  using enum format::Role;
  if (variable.role == Control)
    return std::ranges::count(control::progress, variable.name) > 0;
  return variable.role == Parameter || variable.role == Statistic ||
         variable.role == Moment;
}

/// They last until the views end.
std::vector<Array> viewWeights(Runtime &runtime);

/// Has all ranks gather the weights that are sharded, so that any one rank can
/// view them until the views end.
void gatherWeights(Runtime &runtime);

/// Replaces the weights that the file has arrays for, and returns the names of
/// the others. Unless each array is a weight of the right shape, it throws and
/// changes nothing. It ends all views, as `Runtime::releaseViews` does.
std::vector<std::string> loadWeights(Runtime &runtime, DataFile &file);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_WEIGHTS_H
