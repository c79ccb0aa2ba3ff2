//===- Session.h - Trains on batches that the caller brings -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_SESSION_SESSION_H
#define DEMI_RUNTIME_SESSION_SESSION_H

#include "runtime/session/Batch.h"
#include "runtime/train/Evaluator.h"
#include "runtime/train/Trainer.h"

#include <filesystem>

namespace demi {

/// Compiles what a session finds that its program lacks.
class SessionCompiler : public Recompiler {
public:
  /// A program for `Runtime::extend`, with an entry of this kind that suits
  /// the batch, and with the nodes that `widen` was last given in FP32.
  ///
  /// What `widen` returns needs no entry but one for the step under way, and
  /// takes the place of all earlier entries. Neither needs values for the
  /// weights that the session has. Any exception passes through the session.
  virtual Program compile(format::EntryKind kind, const Batch &batch) = 0;
};

struct SessionOptions {
  RuntimeOptions runtime;
  /// Of its `batches`, only `steps` counts: the length of the schedule.
  TrainOptions training;
  /// As `--weights`; empty for the program's own.
  std::filesystem::path weights;
  /// Spells the flags that refine the loss and the optimizer, for checkpoints.
  std::string recipe;
  /// That of the first program's entries, and the one that is first selected.
  int64_t variant = 0;
};

/// What the C API and the Python package stand on. One thread at a time may use
/// it. A function that throws `demi::Error` leaves the session fit for use.
class Session {
public:
  /// With no `compiler`, a batch that suits no entry is refused.
  Session(Program program, const SessionOptions &options,
          SessionCompiler *compiler = nullptr);
  ~Session();

  /// Tells apart calls whose batches are alike and whose graphs are not. An
  /// entry suits only under the variant that was selected when it was compiled.
  void selectVariant(int64_t variant);

  /// Makes one update from the gradients of all of `batches`, with all that
  /// `Trainer` does about overflows. Throws if the run cannot go on.
  StepResult step(std::span<const Batch> batches);
  Evaluation evaluate(const Batch &batch);
  /// The model's outputs, each with its `owner`. `kind` is `Predict` or `Run`.
  std::vector<Array> compute(const Batch &batch, format::EntryKind kind);

  struct Gradients {
    float loss = 0;
    /// Unscaled and not clipped, by the weights' names, each with its `owner`.
    std::vector<Array> arrays;
  };
  /// What a step on this batch would find. It changes nothing.
  Gradients findGradients(const Batch &batch);

  /// Puts into `record` the ranges that a step on this batch would store.
  void measureRanges(const Batch &batch);

  /// Before the schedule is applied. Unless one has been given, it is not known
  /// until there is an entry that trains.
  float learningRate();
  void setLearningRate(float rate);

  /// Views of the weights and running statistics, which last until the next
  /// call of any other function.
  std::vector<Array> weights();
  /// As `weights`, for what the optimizer of a training graph keeps in the
  /// model.
  std::vector<Array> graphState();
  /// Replaces those that are named, and returns the names of the others. Unless
  /// each is a weight of the right shape, it throws and changes nothing.
  std::vector<std::string> setWeights(const std::vector<Array> &arrays);

  /// Into a folder as that of `--checkpoint`. Returns the file. Refuses one
  /// with checkpoints that this session has neither saved nor resumed from.
  std::filesystem::path saveCheckpoint(const std::filesystem::path &folder);
  /// Goes on from the folder's newest checkpoint. False if it has none.
  bool resume(const std::filesystem::path &folder);

  const format::DescriptionT &description() const;
  Progress progress() const;
  /// The steps so far, for a report.
  const RunRecord &record();
  /// As in `Trainer`.
  std::vector<std::string> takeWarnings();

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace demi

#endif // DEMI_RUNTIME_SESSION_SESSION_H
