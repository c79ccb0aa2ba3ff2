//===- Program.h - A compiled program in memory -----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_PROGRAM_H
#define DEMI_RUNTIME_FORMAT_PROGRAM_H

#include "runtime/format/Program_generated.h"

#include <cstddef>
#include <vector>

namespace demi {

/// What a `.demi` file holds.
struct Program {
  format::DescriptionT description;
  /// Initial values and machine code, which the description points into.
  std::vector<std::byte> data;
};

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_PROGRAM_H
