//===- Validation.h - Checks that a program is consistent -------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_VALIDATION_H
#define DEMI_RUNTIME_FORMAT_VALIDATION_H

#include "runtime/format/Program.h"

#include <string_view>

namespace demi {

/// Throws a `demi::Error` that starts with `name` unless every part of the
/// program is present, every buffer is inside its arena, and every launch has
/// the types and shapes that its operation takes. After it, sizes and offsets
/// can be multiplied and added without overflow.
///
/// It cannot vouch for the machine code. `isBound` says that `bindToRank` has
/// rewritten the description, which was valid before.
void validate(const Program &program, std::string_view name,
              bool isBound = false);

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_VALIDATION_H
