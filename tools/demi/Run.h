//===- Run.h - The run command, with the compiler at hand -------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_RUN_H
#define DEMI_TOOLS_DEMI_RUN_H

#include "runtime/cli/CommandLine.h"

namespace demi {

/// Compiles a model for the shapes of the data, and runs it.
void runModel(const Request &request);

/// Runs a program, or its `--source` if it has no variant for the data.
void runProgramWithSource(const Request &request);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_RUN_H
