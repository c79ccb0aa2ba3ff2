//===- RunCommand.h - The run command, given a program ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_RUNCOMMAND_H
#define DEMI_RUNTIME_CLI_RUNCOMMAND_H

#include "runtime/cli/CommandLine.h"

namespace demi {

/// Refuses an `-o` that `run` could not write.
void checkRunOutputs(const Request &request, const DataFile &data,
                     std::vector<std::filesystem::path> modelFiles);

/// Feeds the arrays whole to the variant that has their shapes, and writes the
/// outputs. Returns their names, types and shapes.
std::string runOnce(const Request &request, Runtime &runtime, DataFile &data);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_RUNCOMMAND_H
