//===- TrainCommand.h - The train command, given a program ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_TRAINCOMMAND_H
#define DEMI_RUNTIME_CLI_TRAINCOMMAND_H

#include "runtime/cli/CommandLine.h"
#include "runtime/train/Evaluator.h"

namespace demi {

/// The data that a request names.
struct TrainingData {
  explicit TrainingData(const Request &request);
  std::vector<std::filesystem::path> files() const;

  DataFile train;
  std::optional<DataFile> eval;
};

class TrainCommand {
public:
  /// Refuses all that can be refused before the first step.
  /// `compiler` is as for `Trainer`.
  TrainCommand(const Request &request, Runtime &runtime, TrainingData &data,
               Recompiler *compiler = nullptr);

  /// Takes every step, writes the log and prints how it went.
  void train();
  /// The steps so far, if the request has a report, even if `train` threw.
  const RunRecord &record() const { return history; }

private:
  const Request &request;
  Runtime &runtime;
  TrainingData &data;
  Trainer trainer;
  std::optional<Evaluator> evaluator;
  RunRecord history;
};

/// Writes the model's weights, trained or not, under their own names.
void saveSafetensors(Runtime &runtime, const std::filesystem::path &path);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_TRAINCOMMAND_H
