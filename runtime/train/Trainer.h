//===- Trainer.h - Steps a program through a data set -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_TRAINER_H
#define DEMI_RUNTIME_TRAIN_TRAINER_H

#include "runtime/train/BatchPlan.h"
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
};

struct StepResult {
  /// Why a step was not finite. Without a replay, all but `Data` are inferred
  /// from the loss, the scale and the precision.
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
};

class Trainer {
public:
  /// Checks all of the data and sets the controls, so that whatever can be
  /// refused is refused before the first step. `name` is the program's.
  Trainer(Runtime &runtime, const std::string &name, DataFile &data,
          const TrainOptions &options);

  const BatchPlan &plan() const { return batches; }
  bool isDone() const { return stepsTaken == batches.steps; }
  /// Takes one step. With a GPU, the next one is started before this one's end
  /// is waited for, if its number is at most `runAheadTo`: the program's state
  /// is that after this step only if it is not. On the CPU it allocates
  /// nothing.
  StepResult step(int64_t runAheadTo = 0);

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
};

/// The program's entries of one kind. Refuses a program that has none.
std::vector<const format::EntryT *> requireEntries(const Runtime &runtime,
                                                   const std::string &name,
                                                   format::EntryKind kind);

/// Starts dropout's counter far from that of any other small seed.
void seedDropout(Runtime &runtime, uint64_t seed);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_TRAINER_H
