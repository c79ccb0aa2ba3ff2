//===- Inspect.h - Describes a program --------------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_INSPECT_H
#define DEMI_RUNTIME_CLI_INSPECT_H

#include "runtime/format/Program.h"

#include <filesystem>
#include <ostream>

namespace demi {

/// The program need not be able to run here.
void inspect(const std::filesystem::path &path, const Program &program,
             std::ostream &stream);

/// Starts one line of a table of facts.
std::ostream &printField(std::ostream &stream, std::string_view name);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_INSPECT_H
