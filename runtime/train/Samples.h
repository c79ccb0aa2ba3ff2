//===- Samples.h - Arrays whose first axis counts samples -------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_SAMPLES_H
#define DEMI_RUNTIME_TRAIN_SAMPLES_H

#include "runtime/Runtime.h"
#include "runtime/data/DataFile.h"
#include "runtime/ranks/Agreement.h"

#include <optional>

namespace demi {

/// Where a batch holds inf or NaN.
struct NonFinite {
  const Array *array;
  int64_t row;
};

/// A scalar among the arrays has no such axis, and goes to every batch whole.
class Samples {
public:
  /// Refuses arrays that are missing or empty, or that differ in length.
  Samples(DataFile &data, const std::vector<std::string> &names);

  int64_t count() const { return leader->rows(); }
  const std::vector<const Array *> &arrays() const { return columns; }
  /// Refuses `--drop-last` if it would leave nothing.
  void requireFullBatch(int64_t batchSize) const;

  /// Refuses ranks whose arrays differ in shape.
  void requireSameOn(const Peers &peers) const;

  /// The entries that these samples suit, whatever the size of their batches.
  /// Their inputs must have the names given above, in that order. If none
  /// suits, the array at fault is refused.
  std::vector<const format::EntryT *>
  selectFrom(const std::vector<const format::EntryT *> &entries) const;
  /// Checks every value against the inputs of a selected entry.
  void checkValuesFor(const format::EntryT &entry) const;

  /// Stages the inputs of a selected entry, unless a row holds inf or NaN. A
  /// mask may hold -inf.
  std::optional<NonFinite> fill(Runtime &runtime, const format::EntryT &entry,
                                std::span<const int64_t> rows) const;

private:
  /// The first input that does not suit its array, if any.
  std::optional<size_t> findMisfit(const format::EntryT &entry) const;

  std::vector<const Array *> columns;
  const Array *leader = nullptr;
};

/// As `Samples::fill`, for one input.
std::optional<NonFinite> stageRows(Runtime &runtime,
                                   const format::EntryT &entry, size_t input,
                                   const Array &array,
                                   std::span<const int64_t> rows);

/// Labels may gain or lose axes of one element, and be flat on either side. Any
/// other difference, such as swapped axes, would pair the wrong elements.
bool labelsFit(std::vector<int64_t> given, std::vector<int64_t> wanted,
               int64_t batchSize);

/// The shape of `size` samples of the array.
std::vector<int64_t> batchShape(const Array &array, int64_t size);

std::vector<std::string> inputNames(const format::EntryT &entry);
/// The first axis of the first input that has one.
int64_t batchSizeOf(const format::EntryT &entry);
/// The entry for batches of this size, or null.
const format::EntryT *
findBatchSize(const std::vector<const format::EntryT *> &entries, int64_t size);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_SAMPLES_H
