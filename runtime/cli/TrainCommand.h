//===- TrainCommand.h - The train command, given a program ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_TRAINCOMMAND_H
#define DEMI_RUNTIME_CLI_TRAINCOMMAND_H

#include "runtime/cli/CommandLine.h"
#include "runtime/train/Checkpointer.h"
#include "runtime/train/Evaluator.h"
#include "runtime/train/StepLog.h"

namespace demi {

class Commentary;

/// The data and the checkpoints that a request names.
struct TrainingData {
  /// This makes the checkpoints' folder, so other outputs may lie inside it.
  explicit TrainingData(const Request &request);
  std::vector<std::filesystem::path> files() const;
  CheckpointFolder *folder() { return checkpoints ? &*checkpoints : nullptr; }

  DataFile train;
  std::optional<DataFile> eval;
  /// Only the first rank has it.
  std::optional<CheckpointFolder> checkpoints;
};

class TrainCommand {
public:
  /// Refuses all that can be refused before the first step, and resumes the run
  /// if that is asked for. `compiler` is as for `Trainer`.
  TrainCommand(const Request &request, Runtime &runtime, TrainingData &data,
               Recompiler *compiler = nullptr);

  /// Before `train`, whether the run that is resumed has no step left.
  bool isDone() const { return trainer.isDone(); }
  /// Takes every step, writes the log and the checkpoints, prints how it went,
  /// and calls `writeOutput`, on the first rank, if there is an output. Throws
  /// `Interruption` after a signal.
  void train(const std::function<void()> &writeOutput);
  /// The steps so far, if the request has a report, even if `train` threw.
  const RunRecord &record() const { return history; }

private:
  /// Returns early, with the trainer settled, after a signal or an obstacle.
  void takeSteps(Commentary &commentary);
  /// A signal that any rank has caught, or 0.
  int agreeOnSignal() const;
  void recordStep(const StepResult &result, double seconds);
  void warn(const std::vector<std::string> &warnings, Commentary &commentary);
  std::optional<Evaluation> evaluate();

  void createCheckpointer();
  void saveCheckpoint();
  void noteSaved();
  /// Saves a run that cannot go on. Returns the notes for its error.
  std::string rescue();

  const Request &request;
  Runtime &runtime;
  TrainingData &data;
  Peers peers;
  /// Null without `--profile`.
  std::shared_ptr<Profiler> profiler;
  Trainer trainer;
  std::optional<Evaluator> evaluator;
  std::optional<StepLog> log;
  /// Absent until one is needed.
  std::optional<Checkpointer> checkpointer;
  /// The step of the newest checkpoint.
  std::optional<int64_t> savedStep;
  /// A note that says how the run can go on from there. Empty if it cannot.
  std::string resumption;
  std::vector<std::string> resumeWarnings;
  RunRecord history;
};

/// Writes the model's weights, trained or not, under their own names.
void saveSafetensors(Runtime &runtime, const std::filesystem::path &path);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_TRAINCOMMAND_H
