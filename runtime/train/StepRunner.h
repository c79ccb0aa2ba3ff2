//===- StepRunner.h - The calls that make up a step -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_STEPRUNNER_H
#define DEMI_RUNTIME_TRAIN_STEPRUNNER_H

#include "runtime/train/BatchPlan.h"
#include "runtime/train/StepResult.h"

namespace demi {

class Trace;

/// Feeds a step its rows: in one `Train` call, or in an `Accumulate` call for
/// each batch and an `Update`. Steps count from 0.
class StepRunner {
public:
  /// Checks all of the data. `name` is the program's.
  StepRunner(Runtime &runtime, const std::string &name, DataFile &data,
             const BatchOptions &options, uint64_t seed);

  const BatchPlan &plan() const { return batches; }
  const Samples &data() const { return samples; }
  /// Readies the entries of the program that the runtime now holds.
  void load();
  /// Whether the program can compute a step and change nothing. Early ones
  /// cannot.
  bool canRehearse() const { return runtime.hasControl(control::halted); }

  /// A step whose calls are being submitted.
  struct Started {
    int64_t step = 0;
    /// How many batches had been submitted before it.
    int64_t earlierBatches = 0;
    /// The last call, and the step's rows up to that call's.
    Ticket call = {};
    int64_t firstRow = 0, rowsDone = 0;
    /// Ends the step where it is found: a ReLU could swallow the value, and the
    /// loss scale is not to blame for it.
    std::optional<NonFinite> badData = {};
  };
  /// Submits the first call, so that the ticket of an earlier step lasts.
  Started start(int64_t step, Trace *trace = nullptr);
  /// Submits the others.
  void complete(Started &started, Trace *trace = nullptr);
  /// Waits for a complete step. After bad data no other may have been started.
  StepResult await(const Started &started);
  /// Whether the step that was awaited last set the control `halted`.
  bool hasHalted(const Started &started);
  /// Undoes a step that halted, and the start of the one after it, if any.
  void rewind(const Started &halted);
  /// Moves dropout on, as if a step that was rewound had been taken.
  void skip(int64_t step);

  /// Computes a step at a loss scale, and changes nothing. No step may be under
  /// way.
  StepResult rehearse(int64_t step, float scale, Trace *trace = nullptr);

  /// Calls `visit` with the entry and the rows of each batch of a step.
  void forEachBatch(int64_t step,
                    const std::function<void(const format::EntryT &,
                                             std::span<const int64_t>)> &visit);

private:
  /// The rows of the batch that starts at this position in a step.
  std::span<const int64_t> batchOf(int64_t step, int64_t firstRow);
  void submitBatch(Started &started, Trace *trace);
  void wait(const Started &started);
  void discardAccumulated();
  void advanceDropout(int64_t calls);

  Runtime &runtime;
  format::EntryKind kind;
  Samples samples;
  std::vector<const format::EntryT *> entries;
  /// Null unless steps accumulate.
  const format::EntryT *update = nullptr;
  BatchPlan batches;
  Sampler sampler;
  int64_t batchesSubmitted = 0;
};

/// The program's entries of one kind. Refuses a program that has none.
std::vector<const format::EntryT *> requireEntries(const Runtime &runtime,
                                                   const std::string &name,
                                                   format::EntryKind kind);

/// The control's value, or `absent` if the program does not have it.
float controlOr(Runtime &runtime, std::string_view name, float absent);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_STEPRUNNER_H
