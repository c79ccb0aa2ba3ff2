//===- Readers.cpp - Reading a model with its training graph --------------===//

#include "compiler/training/Readers.h"

#include "runtime/format/Text.h"

using namespace demi;
namespace fs = std::filesystem;

static std::unique_ptr<Model::Impl> read(const fs::path &path,
                                         const TrainingFiles &companions) {
  return namingFile(path, [&] {
    std::unique_ptr<Model::Impl> file = Model::Impl::parse(path);
    if (isOrtTrainingModel(file->proto))
      return readOrtArtifacts(std::move(file), companions);
    if (!companions.checkpoint.empty() || !companions.optimizer.empty())
      throw Error("this is not one of ONNX Runtime's training models, so no "
                  "checkpoint or optimizer model goes with it\nnote: that file "
                  "is usually named training_model.onnx");
    if (hasTrainingInfo(file->proto))
      return readTrainingInfo(std::move(file));
    file->check();
    return file;
  });
}

Model::Model(const fs::path &path, const TrainingFiles &companions)
    : contents(read(path, companions)) {}
