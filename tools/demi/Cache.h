//===- Cache.h - Compilations that are kept on disk -------------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_CACHE_H
#define DEMI_TOOLS_DEMI_CACHE_H

#include "compiler/Compiler.h"

namespace demi {

/// A folder with a file for each compilation of any model. Many processes may
/// share it. It never fails a command: what cannot be read is compiled again,
/// and what cannot be written is not kept.
class Cache {
public:
  /// The part of the user's cache that is for `model`. Absent if the
  /// environment turns the cache off or names no folder.
  static std::optional<Cache> open(const Model &model);

  std::optional<Compilation> find(const CompileOptions &options) const;
  void keep(const CompileOptions &options, const Compilation &result) const;

private:
  Cache(const Model &model, std::filesystem::path folder, uint64_t limit);

  std::filesystem::path locate(const CompileOptions &options) const;
  /// Removes the entries that were used longest ago, until the rest fit.
  void trim() const;

  const Model &model;
  std::filesystem::path folder;
  /// In bytes.
  uint64_t limit;
  /// All but the options that a compilation depends on.
  std::string context;
};

} // namespace demi

#endif // DEMI_TOOLS_DEMI_CACHE_H
