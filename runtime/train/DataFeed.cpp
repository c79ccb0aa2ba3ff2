//===- DataFeed.cpp - Feeds a run from a data set -------------------------===//

#include "runtime/train/DataFeed.h"

#include "runtime/format/Text.h"

#include <algorithm>

namespace demi {

using format::EntryKind;
using format::EntryT;
using std::to_string;

std::vector<const EntryT *> requireEntries(const Runtime &runtime,
                                           const std::string &name,
                                           EntryKind kind) {
  std::vector<const EntryT *> entries = runtime.entries(kind);
  if (!entries.empty())
    return entries;
  if (runtime.description().loss == "none")
    throw Error(escaped(name) +
                ": the program is forward-only: it was compiled with --loss "
                "none\nnote: compile it again with a loss to train it");
  throw Error(escaped(name) + ": the program has no " +
              format::EnumNameEntryKind(kind) +
              " entry\nnote: compile it again with 'demi compile'");
}

EntryKind chooseTrainingKind(const Runtime &runtime, int64_t batchesPerStep) {
  // A program with a sharded optimizer has no other kind.
  bool onlyAccumulates = runtime.entries(EntryKind::Train).empty() &&
                         !runtime.entries(EntryKind::Accumulate).empty();
  return batchesPerStep > 1 || runtime.options().ranks || onlyAccumulates
             ? EntryKind::Accumulate
             : EntryKind::Train;
}

static std::string join(const std::vector<int64_t> &sizes,
                        const std::string &separator) {
  std::string text;
  for (int64_t size : sizes)
    text += (text.empty() ? "" : separator) + to_string(size);
  return text;
}

[[noreturn]] static void refuseVariants(const BatchPlan &plan,
                                        const std::string &name,
                                        const std::vector<int64_t> &compiled) {
  std::string size = to_string(plan.batchSize), sharing;
  if (plan.ranks > 1)
    sharing = " on " + to_string(plan.ranks) + " ranks";
  BatchPlan full(plan.batchSize, plan.batchSize, {}, plan.ranks);
  std::vector<int64_t> wanted = full.shareSizes();
  bool takesFull = std::ranges::all_of(wanted, [&](int64_t share) {
    return std::ranges::count(compiled, share);
  });
  if (!takesFull)
    throw Error(escaped(name) + ": the program has no variant for " +
                "--batch-size " + size + sharing + "; it has " +
                join(compiled, ", ") +
                "\nnote: compile it with --dim batch=" + join(wanted, ",") +
                ", or give 'demi train' the model as --source");
  for (int64_t share : plan.shareSizes())
    if (std::ranges::count(wanted, share) == 0)
      wanted.push_back(share);
  throw Error(escaped(name) + ": " +
              describeLastBatch(plan.samples, plan.batchSize) +
              ", for which the program has no variant" + sharing +
              "\nnote: compile it with --dim batch=" + join(wanted, ",") +
              ", give 'demi train' the model as --source, or leave that "
              "batch out with --drop-last");
}

static BatchPlan planBatches(const Samples &samples, const std::string &name,
                             const std::vector<const EntryT *> &entries,
                             const BatchOptions &options, const Peers &peers) {
  samples.requireSameOn(peers);
  int64_t size =
      options.batchSize.value_or(batchSizeOf(*entries.front()) * peers.size());
  std::vector<int64_t> compiled;
  compiled.reserve(entries.size());
  for (const EntryT *entry : entries)
    compiled.push_back(batchSizeOf(*entry));
  peers.requireSame({{"the size of a batch", to_string(size)},
                     {"their programs: --dim batch", join(compiled, ",")}});
  if (options.dropLast)
    samples.requireFullBatch(size);

  BatchPlan plan(samples.count(), size, options, peers.size());
  auto isServed = [&] {
    return std::ranges::all_of(plan.shareSizes(), [&](int64_t share) {
      return findBatchSize(entries, share);
    });
  };
  if (isServed())
    return plan;
  plan.packsShortBatch = true;
  if (isServed())
    return plan;
  plan.packsShortBatch = false;
  refuseVariants(plan, name, compiled);
}

DataFeed::DataFeed(const Runtime &runtime, const std::string &name,
                   DataFile &data, const BatchOptions &options, uint64_t seed)
    : peers(runtime.options().ranks), options(options), seed(seed),
      kind(chooseTrainingKind(runtime, options.accumulate)),
      samples(data, inputNames(*requireEntries(runtime, name, kind).front())),
      entries(samples.selectFrom(runtime.entries(kind))),
      batches(planBatches(samples, name, entries, options, peers)),
      sampler(batches, options.shuffle ? std::optional(seed) : std::nullopt) {
  samples.checkValuesFor(*entries.front());
}

int64_t DataFeed::countBatches(int64_t step) const {
  return (batches.sizeOf(step) - 1) / batches.batchSize + 1;
}

int64_t DataFeed::sizeOf(BatchIndex index) const {
  return std::min(batches.batchSize,
                  batches.sizeOf(index.step) - index.batch * batches.batchSize);
}

int64_t DataFeed::countLocalSamples(int64_t step) const {
  int64_t last = countBatches(step) - 1;
  return last * batches.shareOf(batches.batchSize, peers.rank()).rows +
         batches.shareOf(sizeOf({step, last}), peers.rank()).rows;
}

double DataFeed::compareWithShortest(int64_t step) const {
  int64_t rows = batches.shareOf(sizeOf({step, 0}), 0).rows, shortest = rows;
  int64_t last = batches.epochSize % batches.batchSize;
  for (int rank = 0; rank < peers.size(); ++rank)
    if (int64_t share = batches.shareOf(last, rank).rows)
      shortest = std::min(shortest, share);
  return static_cast<double>(rows) / static_cast<double>(shortest);
}

bool DataFeed::idlesRank(int64_t step) const {
  int64_t size = sizeOf({step, countBatches(step) - 1});
  return batches.shareOf(size, peers.size() - 1).rows == 0;
}

Peers::Facts DataFeed::describeOrder() const {
  return {{"the number of samples", to_string(batches.samples)},
          {"--batch-size", to_string(batches.batchSize)},
          {"--accumulate", to_string(options.accumulate)},
          {"--drop-last", options.dropLast ? "on" : "off"},
          {"--no-shuffle", options.shuffle ? "off" : "on"},
          {"--seed", to_string(seed)}};
}

std::vector<const EntryT *> DataFeed::load(const Runtime &runtime) {
  entries = samples.selectFrom(runtime.entries(kind));
  std::vector<const EntryT *> needed;
  for (int64_t size : batches.sizes())
    if (int64_t rows = batches.shareOf(size, peers.rank()).rows)
      needed.push_back(findBatchSize(entries, rows));
  return needed;
}

std::span<const int64_t> DataFeed::rowsOf(BatchIndex index) {
  BatchPlan::Share share = batches.shareOf(sizeOf(index), peers.rank());
  return sampler.rowsOf(index.step)
      .subspan(index.batch * batches.batchSize + share.first, share.rows);
}

const EntryT *DataFeed::findEntry(BatchIndex index) {
  return findBatchSize(entries,
                       batches.shareOf(sizeOf(index), peers.rank()).rows);
}

std::optional<NonFinite> DataFeed::fill(Runtime &runtime, const EntryT &entry,
                                        BatchIndex index) {
  return samples.fill(runtime, entry, rowsOf(index));
}

std::optional<NonFinite> DataFeed::agreeOn(std::optional<NonFinite> own) {
  if (peers.size() == 1)
    return own;
  struct Place {
    int64_t array = -1, row = 0;
  } place;
  const std::vector<const Array *> &arrays = samples.arrays();
  if (own)
    place = {std::ranges::find(arrays, own->array) - arrays.begin(), own->row};
  for (Place found : peers.gather(place))
    if (found.array >= 0)
      return NonFinite{arrays[found.array], found.row};
  return std::nullopt;
}

std::optional<int64_t> DataFeed::locateRow(BatchIndex index, int64_t row) {
  std::span<const int64_t> rows = rowsOf(index);
  return row >= 0 && row < std::ssize(rows) ? std::optional(rows[row])
                                            : std::nullopt;
}

} // namespace demi
