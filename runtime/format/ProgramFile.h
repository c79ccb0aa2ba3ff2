//===- ProgramFile.h - Reads and writes .demi files -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_PROGRAMFILE_H
#define DEMI_RUNTIME_FORMAT_PROGRAMFILE_H

#include "runtime/format/Program.h"

#include <filesystem>

namespace demi {

/// Reads a program and checks that it is whole and consistent. It does not ask
/// whether this machine can run it: `Runtime` does. Throws `demi::Error`.
Program readProgram(const std::filesystem::path &path);

/// Writes the whole file or, throwing `demi::Error`, nothing.
void writeProgram(const Program &program, const std::filesystem::path &path);

/// Whether `path` is a plain file that starts as a program of any version does.
bool isProgramFile(const std::filesystem::path &path);

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_PROGRAMFILE_H
