//===- Sharding.h - What a program holds for several ranks ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_SHARDING_H
#define DEMI_RUNTIME_FORMAT_SHARDING_H

#include "runtime/format/Buffer.h"

#include <algorithm>
#include <set>
#include <vector>

namespace demi {

/// The numbers of ranks that the optimizer is sharded for, in rising order.
/// Empty if it is not sharded.
inline std::vector<int> shardedFor(const format::DescriptionT &description) {
  std::set<int> counts;
  for (const auto &entry : description.entries)
    if (entry->ranks != 0)
      counts.insert(entry->ranks);
  return {counts.begin(), counts.end()};
}

/// The bytes of the state arena that each of so many ranks needs.
inline uint64_t stateBytesOfRank(const format::DescriptionT &description,
                                 int ranks) {
  uint64_t end = 0;
  for (const auto &variable : description.variables)
    if (variable->holder.empty() &&
        (variable->ranks == 0 || variable->ranks == ranks))
      end = std::max<uint64_t>(end, variable->buffer->offset +
                                        byteCount(*variable->buffer));
  return end;
}

inline std::vector<const format::LaunchT *>
findCollectives(const format::EntryT &entry) {
  std::vector<const format::LaunchT *> found;
  for (const auto &launch : entry.launches)
    if (launch->operation.AsCollective())
      found.push_back(launch.get());
  return found;
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_SHARDING_H
