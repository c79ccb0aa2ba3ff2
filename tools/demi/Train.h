//===- Train.h - The train command, with the compiler at hand ---*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_TRAIN_H
#define DEMI_TOOLS_DEMI_TRAIN_H

#include "runtime/cli/CommandLine.h"

namespace demi {

/// Compiles a model for just the batches that the data makes, and trains it.
void trainModel(const Request &request);

/// Trains a program, or its `--source` if it has no variant for the data. The
/// source also serves to widen nodes, and takes the trained weights.
void trainProgramWithSource(const Request &request);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_TRAIN_H
