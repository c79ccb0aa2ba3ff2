//===- BatchPlan.cpp - Which samples each step takes ----------------------===//

#include "runtime/train/BatchPlan.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace demi {

BatchPlan::BatchPlan(int64_t samples, int64_t batchSize,
                     const BatchOptions &options)
    : samples(samples), batchSize(batchSize),
      stepsPerEpoch(samples / batchSize +
                    (!options.dropLast && samples % batchSize != 0)) {
  if (options.steps)
    steps = *options.steps;
  else if (__builtin_mul_overflow(options.epochs, stepsPerEpoch, &steps))
    steps = INT64_MAX;
}

std::vector<int64_t> BatchPlan::sizes() const {
  int64_t fullBatches = samples / batchSize;
  std::vector<int64_t> result;
  if (fullBatches > 0)
    result.push_back(batchSize);
  if (std::min(steps, stepsPerEpoch) > fullBatches)
    result.push_back(samples % batchSize);
  return result;
}

std::string describeLastBatch(int64_t samples, int64_t batchSize) {
  return std::to_string(samples) + " samples in batches of " +
         std::to_string(batchSize) + " leave a last batch of " +
         std::to_string(samples % batchSize);
}

Sampler::Sampler(const BatchPlan &plan, std::optional<uint64_t> seed)
    : plan(plan), seed(seed),
      rows(seed ? plan.samples : std::min(plan.samples, plan.batchSize)) {}

/// The standard fixes the generator's output, but not that of `std::shuffle`.
static void permute(std::vector<int64_t> &rows, uint64_t seed, int64_t epoch) {
  std::mt19937_64 random(std::mt19937_64(seed)() + epoch);
  std::iota(rows.begin(), rows.end(), 0);
  for (size_t count = rows.size(); count > 1; --count)
    std::swap(rows[count - 1], rows[random() % count]);
}

std::span<const int64_t> Sampler::rowsOf(int64_t step) {
  int64_t epoch = step / plan.stepsPerEpoch;
  int64_t first = step % plan.stepsPerEpoch * plan.batchSize;
  int64_t count = std::min(plan.batchSize, plan.samples - first);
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
