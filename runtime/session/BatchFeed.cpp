//===- BatchFeed.cpp - Gives a trainer the caller's batches ---------------===//

#include "runtime/session/BatchFeed.h"

namespace demi {

using format::EntryT;

BatchFeed::Offer::Offer(BatchFeed &feed, std::span<const Batch> batches,
                        format::EntryKind kind)
    : feed(feed) {
  feed.kind = kind;
  feed.bind(batches);
  for (size_t i = 0; i < batches.size(); ++i)
    feed.bindings[i]->check(batches[i]);
  feed.batches = batches;
}

void BatchFeed::bind(std::span<const Batch> offered) {
  bindings.clear();
  for (const Batch &batch : offered)
    bindings.push_back(&table.find(kind, batch));
}

int64_t BatchFeed::countSamples(int64_t step) const {
  int64_t samples = 0;
  for (const Binding *binding : bindings)
    samples += batchSizeOf(*binding->entry);
  return samples;
}

std::vector<const EntryT *> BatchFeed::load(const Runtime &runtime) {
  bind(batches);
  return {};
}

std::optional<NonFinite> BatchFeed::fill(Runtime &runtime, const EntryT &entry,
                                         BatchIndex index) {
  const Batch &batch = batches[index.batch];
  const Binding *binding = bindings[index.batch];
  // The step in FP32 is another compilation's, and need not keep the order.
  std::optional<Binding> other;
  if (&entry != binding->entry) {
    other = Binding::of(entry, batch, {});
    if (!other)
      refuseBatch(batch, {&entry}, {});
    binding = &*other;
  }
  for (size_t i = 0; i < binding->places.size(); ++i) {
    const Array &array = batch[binding->places[i]];
    while (std::ssize(rows) < array.rows())
      rows.push_back(std::ssize(rows));
    if (std::optional fault = stageRows(runtime, entry, i, array,
                                        std::span(rows).first(array.rows())))
      return fault;
  }
  return std::nullopt;
}

} // namespace demi
