//===- BatchPlan.cpp - Which samples each step takes ----------------------===//

#include "runtime/train/BatchPlan.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

namespace demi {

BatchPlan::BatchPlan(int64_t samples, int64_t batchSize,
                     const BatchOptions &options, int ranks)
    : samples(samples), batchSize(batchSize), ranks(ranks),
      stepSize(batchSize *
               std::min(options.accumulate, samples / batchSize + 1)),
      epochSize(options.dropLast ? samples - samples % batchSize : samples),
      stepsPerEpoch(epochSize / stepSize + (epochSize % stepSize != 0)) {
  if (options.steps)
    steps = *options.steps;
  else if (__builtin_mul_overflow(options.epochs, stepsPerEpoch, &steps))
    steps = INT64_MAX;
}

std::vector<int64_t> BatchPlan::sizes() const {
  std::vector<int64_t> result;
  if (samples >= batchSize)
    result.push_back(batchSize);
  if (steps >= stepsPerEpoch && epochSize % batchSize != 0)
    result.push_back(samples % batchSize);
  return result;
}

int64_t BatchPlan::sizeOf(int64_t step) const {
  return std::min(stepSize, epochSize - step % stepsPerEpoch * stepSize);
}

BatchPlan::Share BatchPlan::shareOf(int64_t size, int rank) const {
  int64_t divided = packsShortBatch ? batchSize : size;
  auto findFirst = [&](int64_t index) {
    return std::min(size, index * (divided / ranks) +
                              std::min(index, divided % ranks));
  };
  return {findFirst(rank), findFirst(rank + 1) - findFirst(rank)};
}

std::vector<int64_t> BatchPlan::shareSizes() const {
  std::set<int64_t, std::greater<>> distinct;
  for (int64_t size : sizes())
    for (int rank = 0; rank < ranks; ++rank)
      distinct.insert(shareOf(size, rank).rows);
  distinct.erase(0);
  return {distinct.begin(), distinct.end()};
}

std::string describeLastBatch(int64_t samples, int64_t batchSize) {
  return std::to_string(samples) + " samples in batches of " +
         std::to_string(batchSize) + " leave a last batch of " +
         std::to_string(samples % batchSize);
}

Sampler::Sampler(const BatchPlan &plan, std::optional<uint64_t> seed)
    : plan(plan), seed(seed),
      rows(seed ? plan.samples : std::min(plan.samples, plan.stepSize)) {}

/// The standard fixes the generator's output, but not that of `std::shuffle`.
static void permute(std::vector<int64_t> &rows, uint64_t seed, int64_t epoch) {
  std::mt19937_64 random(std::mt19937_64(seed)() + epoch);
  std::iota(rows.begin(), rows.end(), 0);
  for (size_t count = rows.size(); count > 1; --count)
    std::swap(rows[count - 1], rows[random() % count]);
}

std::span<const int64_t> Sampler::rowsOf(int64_t step) {
  int64_t epoch = step / plan.stepsPerEpoch;
  int64_t first = step % plan.stepsPerEpoch * plan.stepSize;
  int64_t count = plan.sizeOf(step);
  if (!seed) {
    std::iota(rows.begin(), rows.end(), first);
    return std::span(rows).first(count);
  }
  if (epoch != shuffledEpoch)
    permute(rows, *seed, epoch);
  shuffledEpoch = epoch;
  return std::span(rows).subspan(first, count);
}

} // namespace demi
