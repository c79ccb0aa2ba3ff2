//===- Gradients.h - What a step finds, without the update ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_SESSION_GRADIENTS_H
#define DEMI_RUNTIME_SESSION_GRADIENTS_H

#include "runtime/session/Session.h"

namespace demi {

/// `feed` has one batch, for an `Accumulate` entry. A loss scale that is
/// steered is fitted to that batch, and then put back.
Session::Gradients findGradients(Runtime &runtime, Feed &feed);

} // namespace demi

#endif // DEMI_RUNTIME_SESSION_GRADIENTS_H
