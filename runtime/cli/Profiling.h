//===- Profiling.h - What --profile prints and writes -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_PROFILING_H
#define DEMI_RUNTIME_CLI_PROFILING_H

#include "runtime/cli/CommandLine.h"

namespace demi {

/// Under `--profile`, measures the machine, prints a summary of the steps so
/// far and writes the trace. Only the first rank does.
void reportProfile(const Request &request, const Runtime &runtime);

/// Under `--profile`, calls the entry some more times, each as a step, and
/// reports on them. Its inputs must be in place, and its outputs are lost.
void profileCalls(const Request &request, Runtime &runtime,
                  const format::EntryT &entry);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_PROFILING_H
