//===- Preflight.h - What can be refused with no shapes ---------*- C++ -*-===//

#ifndef DEMI_COMPILER_PREFLIGHT_H
#define DEMI_COMPILER_PREFLIGHT_H

#include "compiler/Compiler.h"

namespace demi {

/// Throws if `compile` would refuse the target, the precision, the policy or
/// the choice of weights, whatever the variants were.
void preflight(const Model &model, CompileOptions options);

} // namespace demi

#endif // DEMI_COMPILER_PREFLIGHT_H
