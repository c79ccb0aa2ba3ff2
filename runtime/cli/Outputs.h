//===- Outputs.h - Checks a command's outputs before its work ---*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_OUTPUTS_H
#define DEMI_RUNTIME_CLI_OUTPUTS_H

#include "runtime/cli/CommandLine.h"

#include <ostream>

namespace demi {

/// Refuses an output that cannot be written, or that is one of `inputs`, a file
/// that the request names as an input, or another output.
void checkOutputs(const Request &request,
                  std::vector<std::filesystem::path> inputs);

/// With its dot, in lower case.
std::string lowerExtension(const std::filesystem::path &path);

/// The one of `extensions` that `-o` has. A device takes the first.
std::string outputFormat(const Request &request,
                         const std::vector<std::string> &extensions);

/// Where text for people goes: standard output, unless an output goes there.
std::ostream &consoleFor(const Request &request);

/// Says that `-o` has been written, and what it holds.
void announceOutput(const Request &request, const std::string &contents = "");

/// Lists on standard error the arrays that `used` leaves out.
void noteUnusedArrays(const DataFile &data,
                      const std::vector<std::string> &used);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_OUTPUTS_H
