//===- TrainingPlan.h - The entries that a run needs ------------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_TRAININGPLAN_H
#define DEMI_TOOLS_DEMI_TRAININGPLAN_H

#include "compiler/Compiler.h"
#include "runtime/cli/TrainCommand.h"

namespace demi {

/// The options for just the batches that the data makes. It settles the
/// request's batch size, and refuses data that does not fit the model.
CompileOptions planTraining(Request &request, const Model &model,
                            TrainingData &data);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_TRAININGPLAN_H
