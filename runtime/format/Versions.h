//===- Versions.h - The versions of the program format ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_VERSIONS_H
#define DEMI_RUNTIME_FORMAT_VERSIONS_H

#include "runtime/format/Sharding.h"

#include <algorithm>

namespace demi {

/// Version 2 adds collectives and shards, and version 3 those of the CPU's
/// launches for which `needsThirdVersion` holds.
inline constexpr uint64_t firstVersion = 1, latestVersion = 3;

inline bool needsThirdVersion(const format::LaunchT &launch) {
  const format::OperationUnion &operation = launch.operation;
  if (operation.AsMatMul())
    return launch.inputs.size() > 2;
  return operation.type >= format::Operation::Attention &&
         !operation.AsCollective();
}

/// So that older runtimes read all that they can, and tell the rest from
/// damage.
inline uint64_t findOldestVersion(const format::DescriptionT &description) {
  uint64_t version = firstVersion;
  for (const auto &entry : description.entries) {
    if (entry->ranks != 0 || !findCollectives(*entry).empty())
      version = 2;
    for (const auto &launch : entry->launches)
      if (description.target != "cuda" && needsThirdVersion(*launch))
        return 3;
  }
  return version;
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_VERSIONS_H
