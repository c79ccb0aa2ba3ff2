//===- StepRunner.h - The calls that make up a step -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_STEPRUNNER_H
#define DEMI_RUNTIME_TRAIN_STEPRUNNER_H

#include "runtime/train/Feed.h"
#include "runtime/train/StepResult.h"

#include <map>

namespace demi {

class Trace;

/// Takes a step in one `Train` call, or in an `Accumulate` call for each batch
/// and an `Update`. With several ranks the last batch's call is an `Exchange`,
/// and all ranks must call the same functions. Steps count from 0.
class StepRunner {
public:
  StepRunner(Runtime &runtime, Feed &feed)
      : feed(feed), peers(runtime.options().ranks), runtime(runtime) {}

  Feed &feed;
  const Peers peers;

  /// Readies the entries of the program that the runtime now holds.
  void load();
  /// Whether the program can compute a step and change nothing. Early ones
  /// cannot.
  bool canRehearse() const { return runtime.hasControl(control::halted); }

  /// A step whose calls are being submitted.
  struct Started {
    int64_t step = 0;
    /// How many batches had been submitted before it, and how many of its own.
    int64_t earlierBatches = 0, batchesDone = 0;
    /// The last call, if there has been one.
    Ticket call = {};
    /// Ends the step where it is found: a ReLU could swallow the value, and the
    /// loss scale is not to blame for it.
    std::optional<NonFinite> badData = {};
  };
  /// A step that has submitted nothing yet, to `rewind` to.
  Started mark(int64_t step) const {
    return {.step = step, .earlierBatches = batchesSubmitted};
  }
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

private:
  void submitBatch(Started &started, Trace *trace);
  void wait(const Started &started);
  const format::EntryT &findUpdate();
  void discardAccumulated();
  void advanceDropout(int64_t calls);

  Runtime &runtime;
  /// Null until a step accumulates.
  const format::EntryT *update = nullptr;
  /// By their `Accumulate` entries, and by null for a rank with no rows.
  std::map<const format::EntryT *, const format::EntryT *> exchanges;
  int64_t batchesSubmitted = 0;
  /// Whether batches have been accumulated since the last `Update`.
  bool hasAccumulated = false;
};

/// The control's value, or `absent` if the program does not have it.
float controlOr(Runtime &runtime, std::string_view name, float absent);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_STEPRUNNER_H
