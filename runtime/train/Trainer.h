//===- Trainer.h - Steps a program through a data set -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_TRAINER_H
#define DEMI_RUNTIME_TRAIN_TRAINER_H

#include "runtime/format/RunRecord.h"
#include "runtime/train/DataFeed.h"
#include "runtime/train/Diagnosis.h"

#include <utility>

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

class Trainer {
public:
  /// Checks all of the data and sets the controls, so that whatever can be
  /// refused is refused before the first step. `name` is the program's.
  ///
  /// With a `compiler`, `step` and `resume` may put another program into
  /// `runtime`. Pointers to the old one's entries and variables then dangle.
  Trainer(Runtime &runtime, const std::string &name, DataFile &data,
          const TrainOptions &options, Recompiler *compiler = nullptr);
  /// As above, on batches from elsewhere.
  Trainer(Runtime &runtime, const std::string &name, Feed &feed,
          const TrainOptions &options, Recompiler *compiler = nullptr);

  /// Only for a trainer that was given a data set.
  const BatchPlan &plan() const { return dataFeed->plan(); }
  const Feed &feed() const { return runner.feed; }
  /// Call it when the program has gained entries.
  void reload() { runner.load(); }
  bool isDone() const { return stepsTaken >= feed().countSteps(); }
  /// Takes one step. With a GPU, the next one is started before this one's end
  /// is waited for, if its number is at most `runAheadTo`: the program's state
  /// is that after this step only if it is not. On the CPU a clean step
  /// allocates nothing.
  StepResult step(int64_t runAheadTo = 0);
  /// Whether no later step has been started, so that `progress` and the
  /// program's variables are of one moment.
  bool isSettled() const { return !next; }

  /// After an obstacle that recompiling cures, it leaves out the last step.
  Progress progress() const { return {stepsTaken - needsCompiler, widened}; }
  /// Goes on from there. Call it while it is settled, and then restore the
  /// variables that `isProgress` and call `Runtime::prepare`.
  void resume(const Progress &from);

  /// Why the run cannot go on, as an error's text. Empty while it can.
  const std::string &obstacle() const { return stoppedBy; }
  /// Undoes a `step` that did not run ahead, and that threw or met an obstacle,
  /// so that the run can go on with other batches. So too for `measureRanges`.
  void retract();
  /// Warnings that have arisen since the last call, without "warning: ".
  std::vector<std::string> takeWarnings() {
    return std::exchange(warnings, {});
  }
  /// Replays the last step's batch and changes nothing. It must be settled.
  std::vector<LayerRange> measureRanges();

private:
  void begin(const TrainOptions &options);
  /// Takes the step once. If it halts, all is as before it.
  StepResult attempt(int64_t runAheadTo, bool &hasHalted);
  void chooseScale();
  /// Acts on a step that halted. Returns whether to take it again.
  bool repair(StepResult &result, int widenings);
  std::vector<std::string> chooseWidening(const Diagnosis &diagnosis,
                                          int widenings);
  /// Stops the run at a step that only another program can take.
  void demandWidening(const StepResult &result,
                      const std::vector<std::string> &nodes,
                      const std::string &hindrance);
  /// Adds to the nodes that are kept in FP32, or replaces them.
  void widen(const std::vector<std::string> &nodes);
  void widenOnly(std::vector<std::string> all);
  /// Puts the widened program in the place of the running one.
  void replaceProgram(const std::vector<std::string> &nodes);
  void watchForStall(const StepResult &result);

  Runtime &runtime;
  std::string name;
  Recompiler *compiler;
  std::optional<DataFeed> dataFeed;
  StepRunner runner;
  Reference reference;
  int64_t stepsTaken = 0;
  StepRunner::Started lastStart;
  std::optional<StepRunner::Started> next;
  /// Whether the step steers the loss scale, and has yet to see a gradient.
  bool isSteered = false, lacksScale = false;
  /// The steps in a row that were not finite.
  int64_t stalledSteps = 0;
  std::vector<std::string> widened, warnings;
  std::string stoppedBy;
  bool needsCompiler = false;
};

/// Starts dropout's counter far from that of any other small seed.
void seedDropout(Runtime &runtime, uint64_t seed);
/// Moves dropout's counter from rank 0's value to this rank's, far from it.
void separateDropout(Runtime &runtime);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_TRAINER_H
