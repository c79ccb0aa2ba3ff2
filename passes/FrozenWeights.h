//===- FrozenWeights.h - Weights that the user holds still ------*- C++ -*-===//

#ifndef DEMI_PASSES_FROZENWEIGHTS_H
#define DEMI_PASSES_FROZENWEIGHTS_H

#include "dialects/demi/Ops.h"

namespace demi::ir {

namespace attr {
/// A boolean, on an initializer and then on its variable: whether the user
/// wants this weight trained.
inline constexpr llvm::StringLiteral selected = "demi.selected";
} // namespace attr

/// Whether passes may rely on a variable's initial value. A weight that the
/// user froze is no such constant: it may be large, and others may be loaded in
/// its place.
inline bool hasFixedValue(VariableOp variable) {
  return variable.getRole() == Role::Frozen &&
         !variable->hasAttr(attr::selected);
}

} // namespace demi::ir

#endif // DEMI_PASSES_FROZENWEIGHTS_H
