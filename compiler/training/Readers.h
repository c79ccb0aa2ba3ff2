//===- Readers.h - The two kinds of training graph --------------*- C++ -*-===//
//
// A reader gives the whole step as one graph; see passes/TrainingStep.h. Its
// errors do not yet name the model's file.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_TRAINING_READERS_H
#define DEMI_COMPILER_TRAINING_READERS_H

#include "compiler/onnx/ModelImpl.h"

namespace demi {

/// Whether a `TrainingInfoProto` of the model updates anything.
bool hasTrainingInfo(const onnx::ModelProto &model);
/// `file` is parsed, and not yet checked.
std::unique_ptr<Model::Impl>
readTrainingInfo(std::unique_ptr<Model::Impl> file);

/// Runs the initialization graphs, applies their bindings, and removes both.
void initialize(Model::Impl &file);

/// Whether this is the `training_model.onnx` of ONNX Runtime's artifacts.
bool isOrtTrainingModel(const onnx::ModelProto &model);
std::unique_ptr<Model::Impl> readOrtArtifacts(std::unique_ptr<Model::Impl> file,
                                              const TrainingFiles &given);

} // namespace demi

#endif // DEMI_COMPILER_TRAINING_READERS_H
