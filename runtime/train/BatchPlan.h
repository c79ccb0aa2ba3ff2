//===- BatchPlan.h - Which samples each step takes --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_BATCHPLAN_H
#define DEMI_RUNTIME_TRAIN_BATCHPLAN_H

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace demi {

struct BatchOptions {
  std::optional<int64_t> batchSize;
  /// Takes the place of `epochs`.
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  bool shuffle = true;
  bool dropLast = false;
  /// The batches whose gradients make one step. An epoch's last may have fewer.
  int64_t accumulate = 1;
};

struct BatchPlan {
  /// With `dropLast`, there must be a full batch.
  BatchPlan(int64_t samples, int64_t batchSize, const BatchOptions &options,
            int ranks = 1);

  /// The sizes that the run meets: the full one first, then the short one.
  std::vector<int64_t> sizes() const;
  /// The samples of a step, which counts from 0.
  int64_t sizeOf(int64_t step) const;

  /// Consecutive rows of a batch.
  struct Share {
    int64_t first, rows;
  };
  /// What a rank takes of a batch of this size. No rank takes more than rank 0.
  Share shareOf(int64_t size, int rank) const;
  /// The sizes of all ranks' shares of `sizes`, from the largest. None is 0.
  std::vector<int64_t> shareSizes() const;

  int64_t samples, batchSize;
  int ranks;
  /// Whether a short batch gives full shares to the first ranks, and none to
  /// the last, in place of even ones. That needs fewer variants.
  bool packsShortBatch = false;
  /// The samples that a full step takes, and that an epoch does.
  int64_t stepSize, epochSize;
  int64_t stepsPerEpoch, steps;
};

/// As in "27 samples in batches of 16 leave a last batch of 11".
std::string describeLastBatch(int64_t samples, int64_t batchSize);

/// The rows of each step. They depend on the seed and the step alone,
/// and are the same on every platform.
class Sampler {
public:
  /// With no seed, rows are consecutive.
  Sampler(const BatchPlan &plan, std::optional<uint64_t> seed);

  /// Steps count from 0. The result lasts until the next call.
  std::span<const int64_t> rowsOf(int64_t step);

private:
  BatchPlan plan;
  std::optional<uint64_t> seed;
  /// A whole epoch when shuffling, and otherwise one step.
  std::vector<int64_t> rows;
  int64_t shuffledEpoch = -1;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_BATCHPLAN_H
