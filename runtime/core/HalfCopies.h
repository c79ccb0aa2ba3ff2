//===- HalfCopies.h - Which half copies are out of date ---------*- C++ -*-===//
//
// An update refreshes the copies that its own compilation reads. Another one
// may read others, which are derived again just before they are needed.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CORE_HALFCOPIES_H
#define DEMI_RUNTIME_CORE_HALFCOPIES_H

#include "runtime/format/Program.h"

#include <map>
#include <unordered_map>

namespace demi {

/// Until `survey` is called, no copy is ever stale.
class HalfCopies {
public:
  /// Looks at a program that has been extended. The copies from `stateBegin` on
  /// are new, and have yet to be derived.
  void survey(const format::DescriptionT &description, uint64_t stateBegin);

  /// An entry that derives the stale copies that `entry` reads, or null. It
  /// lives as long as this object.
  const format::EntryT *findRefresh(const format::EntryT &entry);
  /// Call it for each entry that runs, including those from `findRefresh`.
  void noteCall(const format::EntryT &entry);

private:
  /// Indices into `derivations`.
  using Copies = std::vector<size_t>;
  /// Of the copies that can be stale at all.
  struct Use {
    Copies reads, refreshes, spoils;
  };
  /// A launch of a `Prepare` entry.
  struct Derivation {
    const format::LaunchT *launch;
    bool isStale;
  };

  void mark(const Copies &copies, bool isStale);

  std::vector<Derivation> derivations;
  size_t staleCount = 0;
  /// Entries that have nothing to do with such copies are left out.
  std::unordered_map<const format::EntryT *, Use> uses;
  std::map<Copies, format::EntryT> refreshes;
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_HALFCOPIES_H
