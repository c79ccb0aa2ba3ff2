//===- Roles.h - What a variable is to the model ----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_ROLES_H
#define DEMI_RUNTIME_FORMAT_ROLES_H

#include "runtime/format/Program_generated.h"

namespace demi {

/// Whether variables of this role are the model's own, under its names.
inline bool isWeight(format::Role role) {
  return role == format::Role::Parameter || role == format::Role::Frozen ||
         role == format::Role::Statistic;
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_ROLES_H
