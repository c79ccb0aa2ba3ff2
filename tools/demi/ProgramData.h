//===- ProgramData.h - Rearranges a program's data section ------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_PROGRAMDATA_H
#define DEMI_TOOLS_DEMI_PROGRAMDATA_H

#include "runtime/format/Program.h"

#include <functional>
#include <span>

namespace demi {

inline constexpr size_t dataAlignment = 64;

/// Returns the offset at which the bytes now start.
int64_t appendData(Program &program, std::span<const std::byte> bytes);

/// A copy, in which the variables that `drops` have no first values. It is
/// given each one's index and those values.
Program withoutValues(
    const Program &program,
    const std::function<bool(size_t, std::span<const std::byte>)> &drops);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_PROGRAMDATA_H
