//===- EntryTable.h - The entry for each batch ------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_SESSION_ENTRYTABLE_H
#define DEMI_RUNTIME_SESSION_ENTRYTABLE_H

#include "runtime/session/Session.h"

#include <unordered_map>

namespace demi {

/// Owns a session's runtime, and extends it with what batches turn out to need.
/// It stands between the `Trainer` and the session's compiler.
class EntryTable final : public Recompiler {
public:
  /// `compiler` may be null.
  EntryTable(Program program, const SessionOptions &options,
             SessionCompiler *compiler);

  /// For `Train` it may give an `Accumulate` entry, if there can be no other.
  /// The result lasts until the program is widened.
  const Binding &find(format::EntryKind kind, const Batch &batch);
  /// It grows whenever the program does.
  int64_t generation() const { return extensions; }
  bool canCompile() const { return compiler != nullptr; }

  Program widen(const std::vector<std::string> &nodes) override;
  bool widenInPlace(const std::vector<std::string> &nodes) override;
  std::vector<std::string>
  selectHalf(const std::vector<std::string> &nodes) override;
  Program compileReference(const format::EntryT &like) override;

private:
  using Entries = std::vector<const format::EntryT *>;

  Program tellConstantsApart(Program program);
  void extend(Program program);
  Entries select(format::EntryKind kind) const;
  std::vector<std::string> findSpareNames(format::EntryKind kind,
                                          bool canAskAgain) const;
  std::optional<Binding> search(format::EntryKind kind, const Batch &batch,
                                bool canAskAgain) const;
  Binding resolve(format::EntryKind kind, const Batch &batch);

  /// Of the values that frozen weights came with, by name.
  std::unordered_map<std::string, uint64_t> frozenHashes;

public:
  Runtime runtime;
  /// As in `Session::selectVariant`.
  int64_t variant;

private:
  SessionCompiler *compiler;
  uint64_t seed;
  int64_t extensions = 0;
  /// Those that take batches and have not been superseded, by variant.
  std::map<int64_t, Entries> entries;
  /// By the kind, the variant, and the names and shapes of the arrays.
  std::unordered_map<std::string, Binding> bindings;
  /// The last such key, whose memory is used again.
  std::string key;
};

} // namespace demi

#endif // DEMI_RUNTIME_SESSION_ENTRYTABLE_H
