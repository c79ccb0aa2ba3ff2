//===- DataFeed.h - Feeds a run from a data set -----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_DATAFEED_H
#define DEMI_RUNTIME_TRAIN_DATAFEED_H

#include "runtime/train/BatchPlan.h"
#include "runtime/train/Feed.h"

namespace demi {

/// Every rank has all of the data, and takes its share of each batch.
class DataFeed final : public Feed {
public:
  /// Checks all of the data. `name` is the program's.
  DataFeed(const Runtime &runtime, const std::string &name, DataFile &data,
           const BatchOptions &options, uint64_t seed);

  const BatchPlan &plan() const { return batches; }

  int64_t countSteps() const override { return batches.steps; }
  int64_t countStepsPerEpoch() const override { return batches.stepsPerEpoch; }
  int64_t countBatches(int64_t step) const override;
  int64_t countSamples(int64_t step) const override {
    return batches.sizeOf(step);
  }
  int64_t countLocalSamples(int64_t step) const override;
  double compareWithShortest(int64_t step) const override;
  bool idlesRank(int64_t step) const override;
  Peers::Facts describeOrder() const override;

  std::vector<const format::EntryT *> load(const Runtime &runtime) override;
  const format::EntryT *findEntry(BatchIndex index) override;
  std::optional<NonFinite> fill(Runtime &runtime, const format::EntryT &entry,
                                BatchIndex index) override;
  std::optional<NonFinite> agreeOn(std::optional<NonFinite> own) override;
  std::optional<int64_t> locateRow(BatchIndex index, int64_t row) override;

private:
  /// On all ranks together.
  int64_t sizeOf(BatchIndex index) const;
  /// This rank's. They last until the next call.
  std::span<const int64_t> rowsOf(BatchIndex index);

  Peers peers;
  BatchOptions options;
  uint64_t seed;
  format::EntryKind kind;
  Samples samples;
  std::vector<const format::EntryT *> entries;
  BatchPlan batches;
  Sampler sampler;
};

/// The program's entries of one kind. Refuses a program that has none.
std::vector<const format::EntryT *> requireEntries(const Runtime &runtime,
                                                   const std::string &name,
                                                   format::EntryKind kind);

/// The entries that take a run's batches: `Train` ones where those will do.
format::EntryKind chooseTrainingKind(const Runtime &runtime,
                                     int64_t batchesPerStep);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_DATAFEED_H
