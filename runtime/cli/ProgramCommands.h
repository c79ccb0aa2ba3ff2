//===- ProgramCommands.h - Commands on a .demi file -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_PROGRAMCOMMANDS_H
#define DEMI_RUNTIME_CLI_PROGRAMCOMMANDS_H

#include "runtime/cli/CommandLine.h"

namespace demi {

/// Whether a file is meant as a program, though it may be damaged.
bool namesProgram(const std::filesystem::path &path);

/// Puts a program on the request's device, with the request's `--weights`.
Runtime startRuntime(const Request &request, Program program);

/// Reads the request's program, and refuses flags that contradict it.
Program readCheckedProgram(const Request &request);

/// `train`, `run` and `inspect`, all of which need no compiler.
void serveProgram(const Request &request);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_PROGRAMCOMMANDS_H
