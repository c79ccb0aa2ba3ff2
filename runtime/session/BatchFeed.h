//===- BatchFeed.h - Gives a trainer the caller's batches -------*- C++ -*-===//

#ifndef DEMI_RUNTIME_SESSION_BATCHFEED_H
#define DEMI_RUNTIME_SESSION_BATCHFEED_H

#include "runtime/session/EntryTable.h"

namespace demi {

/// It holds one step at a time, whatever number that is asked for by.
class BatchFeed final : public Feed {
public:
  BatchFeed(EntryTable &table, std::optional<int64_t> steps)
      : table(table), steps(steps.value_or(INT64_MAX)) {}

  /// The batches of a step are on offer while this lives.
  class Offer {
  public:
    /// Finds an entry of this kind for each batch, and checks their values.
    Offer(BatchFeed &feed, std::span<const Batch> batches,
          format::EntryKind kind);
    Offer(const Offer &) = delete;
    ~Offer() { feed.batches = {}; }

  private:
    BatchFeed &feed;
  };

  int64_t countSteps() const override { return steps; }
  int64_t countBatches(int64_t step) const override { return batches.size(); }
  int64_t countSamples(int64_t step) const override;
  std::vector<const format::EntryT *> load(const Runtime &runtime) override;
  const format::EntryT *findEntry(BatchIndex index) override {
    return bindings[index.batch]->entry;
  }
  std::optional<NonFinite> fill(Runtime &runtime, const format::EntryT &entry,
                                BatchIndex index) override;

private:
  void bind(std::span<const Batch> offered);

  EntryTable &table;
  int64_t steps;
  std::span<const Batch> batches;
  format::EntryKind kind = format::EntryKind::Train;
  /// One for each batch.
  std::vector<const Binding *> bindings;
  /// 0, 1, 2 and so on, as far as any array has needed.
  std::vector<int64_t> rows;
};

} // namespace demi

#endif // DEMI_RUNTIME_SESSION_BATCHFEED_H
