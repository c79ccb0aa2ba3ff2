//===- CacheEntry.h - A compilation, less its model's weights ---*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_CACHEENTRY_H
#define DEMI_TOOLS_DEMI_CACHEENTRY_H

#include "compiler/Compiler.h"

namespace demi {

/// Writes the file whole or not at all. Returns false if it cannot, or if the
/// data alone would pass `mostBytes`.
bool writeCacheEntry(const std::filesystem::path &path, const Model &model,
                     const Compilation &result, uint64_t mostBytes);

/// What this build wrote for an equal model. Absent if the file is damaged.
std::optional<Compilation> readCacheEntry(const std::filesystem::path &path,
                                          const Model &model);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_CACHEENTRY_H
