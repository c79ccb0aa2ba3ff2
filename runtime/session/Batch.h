//===- Batch.h - The caller's arrays, as an entry's inputs ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_SESSION_BATCH_H
#define DEMI_RUNTIME_SESSION_BATCH_H

#include "runtime/Runtime.h"
#include "runtime/data/Array.h"

namespace demi {

/// An array for each input, named by `origin.name`. The memory is the caller's,
/// and is read only during the call that it is given to.
using Batch = std::vector<Array>;

/// How batches of some names and shapes go into an entry.
struct Binding {
  /// Absent unless each input has an array of its shape, and any other array is
  /// one of `spare`.
  static std::optional<Binding> of(const format::EntryT &entry,
                                   const Batch &batch,
                                   const std::vector<std::string> &spare);

  /// Refuses values that the inputs cannot take.
  void check(const Batch &batch) const;
  /// Stages the inputs, with any inf and NaN.
  void stage(Runtime &runtime, const Batch &batch) const;

  const format::EntryT *entry;
  /// For each input, the place of its array in the batch.
  std::vector<size_t> places;
};

/// Refuses what no entry could take: a name given twice, or an empty array.
void checkForm(const Batch &batch);

/// Says why the batch suits none of the entries, of which there is at least
/// one.
[[noreturn]] void refuseBatch(const Batch &batch,
                              std::vector<const format::EntryT *> entries,
                              const std::vector<std::string> &spare);

} // namespace demi

#endif // DEMI_RUNTIME_SESSION_BATCH_H
