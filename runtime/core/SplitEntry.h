//===- SplitEntry.h - An entry cut where its indices are known --*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_SPLITENTRY_H
#define DEMI_RUNTIME_CORE_SPLITENTRY_H

#include "runtime/format/Program.h"

namespace demi {

/// The launches of an entry as two calls, between which the host can read the
/// index checks. Those belong to the forward pass, so no weight has changed
/// yet.
struct SplitEntry {
  explicit SplitEntry(const format::EntryT &whole);

  /// The first has the inputs, and the second the outputs. Both have the
  /// checks.
  format::EntryT head, tail;
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_SPLITENTRY_H
