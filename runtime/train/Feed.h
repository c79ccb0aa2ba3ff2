//===- Feed.h - Where the batches of each step come from --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_FEED_H
#define DEMI_RUNTIME_TRAIN_FEED_H

#include "runtime/train/Samples.h"

namespace demi {

/// One batch of one step. Both count from 0.
struct BatchIndex {
  int64_t step = 0, batch = 0;
};

/// A step may be asked for many times, and is the same each time. With several
/// ranks, a batch is this rank's share of it.
class Feed {
public:
  virtual ~Feed() = default;

  /// The steps of the whole run, or `INT64_MAX` if it is open-ended.
  virtual int64_t countSteps() const = 0;
  /// After this many steps, all of the data has been seen. 0 if it is unknown.
  virtual int64_t countStepsPerEpoch() const { return 0; }
  virtual int64_t countBatches(int64_t step) const = 0;
  /// On all ranks together.
  virtual int64_t countSamples(int64_t step) const = 0;
  virtual int64_t countLocalSamples(int64_t step) const {
    return countSamples(step);
  }
  /// How many times as many rows this step's first batch has as the run's
  /// shortest one.
  virtual double compareWithShortest(int64_t step) const { return 1; }
  /// Whether a batch of the step leaves some rank with no rows.
  virtual bool idlesRank(int64_t step) const { return false; }
  /// Names and values that, with the number of steps, give the position in the
  /// data. A run that is resumed must have the same.
  virtual Peers::Facts describeOrder() const { return {}; }

  /// Finds its entries in the program that the runtime now holds, and returns
  /// those that steps are known to need.
  virtual std::vector<const format::EntryT *> load(const Runtime &runtime) = 0;
  /// A `Train` entry, if the step has one batch, or an `Accumulate` entry. Null
  /// if this rank has no rows.
  virtual const format::EntryT *findEntry(BatchIndex index) = 0;
  /// As `Samples::fill`. `entry` has the inputs that `findEntry`'s has.
  virtual std::optional<NonFinite>
  fill(Runtime &runtime, const format::EntryT &entry, BatchIndex index) = 0;
  /// The first of the faults that the ranks' `fill`s have just found.
  virtual std::optional<NonFinite> agreeOn(std::optional<NonFinite> own) {
    return own;
  }
  /// Which row of the data a row of the batch is, if that is known.
  virtual std::optional<int64_t> locateRow(BatchIndex index, int64_t row) {
    return std::nullopt;
  }
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_FEED_H
