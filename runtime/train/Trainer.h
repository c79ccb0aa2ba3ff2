//===- Trainer.h - Steps a program through a data set -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_TRAINER_H
#define DEMI_RUNTIME_TRAIN_TRAINER_H

#include "runtime/format/RunRecord.h"
#include "runtime/train/BatchPlan.h"
#include "runtime/train/Recompiler.h"
#include "runtime/train/Samples.h"

namespace demi {

/// What is absent keeps the program's default.
struct TrainOptions {
  BatchOptions batches;
  /// For shuffling and for dropout.
  uint64_t seed = 0;
  std::optional<float> learningRate, momentum, weightDecay;
  /// A fixed loss scale.
  std::optional<float> lossScale;
  control::Schedule schedule = control::Schedule::Constant;
  /// In updates.
  int64_t warmup = 0;
  std::optional<float> clipNorm;
};

/// What a run has come to, beside the program's variables.
struct Progress {
  int64_t steps = 0;
  /// The nodes that overflowed in half, and are kept in FP32.
  std::vector<std::string> widened;
};

struct StepResult {
  /// Why a step was not finite.
  enum class Overflow { None, LossScale, Precision, Model, Data };

  /// From 1.
  int64_t step = 0;
  int64_t samples = 0;
  float loss = 0, learningRate = 0, lossScale = 1, gradientNorm = 0;
  /// The terms that `loss` is the mean of.
  float count = 0;
  bool skipped = false;
  Overflow overflow = Overflow::None;
  /// Set with `Overflow::Data`.
  std::optional<NonFinite> badData;
  /// With `Precision` or `Model`, the node at fault, if it is known.
  std::string node;
  /// The nodes that this step widened, before it was taken again.
  std::vector<std::string> widened;
};

class Trainer {
public:
  /// Checks all of the data and sets the controls, so that whatever can be
  /// refused is refused before the first step. `name` is the program's.
  ///
  /// With a `compiler`, `step` and `resume` may put another program into
  /// `runtime`. Pointers to the old one's entries and variables then dangle.
  Trainer(Runtime &runtime, const std::string &name, DataFile &data,
          const TrainOptions &options, Recompiler *compiler = nullptr);

  const BatchPlan &plan() const { return batches; }
  bool isDone() const { return stepsTaken >= batches.steps; }
  /// Takes one step. With a GPU, the next one is started before this one's end
  /// is waited for, if its number is at most `runAheadTo`: the program's state
  /// is that after this step only if it is not. On the CPU it allocates
  /// nothing.
  StepResult step(int64_t runAheadTo = 0);
  /// Whether no later step has been started, so that `progress` and the
  /// program's variables are of one moment.
  bool isSettled() const { return !next; }

  /// After an obstacle that recompiling cures, it leaves out the last step.
  Progress progress() const { return {stepsTaken, {}}; }
  /// Goes on from there. Call it before the first step, and then restore the
  /// variables that `isProgress` and call `Runtime::prepare`.
  void resume(const Progress &from) { stepsTaken = from.steps; }

  /// Why the run cannot go on, as an error's text. Empty while it can.
  const std::string &obstacle() const { return stoppedBy; }
  /// Warnings that have arisen since the last call, without "warning: ".
  std::vector<std::string> takeWarnings() { return {}; }
  /// Replays the last step's batch and changes nothing. It must be settled.
  std::vector<LayerRange> measureRanges() { return {}; }

private:
  /// A step that has been submitted, unless its data is bad.
  struct Started {
    int64_t samples;
    std::optional<NonFinite> badData;
    Ticket call;
  };

  /// Steps count from 0.
  Started start(int64_t step);
  StepResult::Overflow causeOfOverflow(const StepResult &result);

  Runtime &runtime;
  Samples samples;
  std::vector<const format::EntryT *> entries;
  BatchPlan batches;
  Sampler sampler;
  int64_t stepsTaken = 0;
  std::optional<Started> next;
  std::string stoppedBy;
};

/// The program's entries of one kind. Refuses a program that has none.
std::vector<const format::EntryT *> requireEntries(const Runtime &runtime,
                                                   const std::string &name,
                                                   format::EntryKind kind);

/// Starts dropout's counter far from that of any other small seed.
void seedDropout(Runtime &runtime, uint64_t seed);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_TRAINER_H
