//===- SplitEntry.cpp - An entry cut where its indices are known ----------===//

#include "runtime/core/SplitEntry.h"

#include <algorithm>

using namespace demi::format;

namespace demi {

static bool writesCheck(const LaunchT &launch, const EntryT &entry) {
  for (const auto &output : launch.outputs)
    for (const auto &check : entry.index_checks)
      if (output->arena == check->buffer->arena &&
          output->offset == check->buffer->offset)
        return true;
  return false;
}

SplitEntry::SplitEntry(const EntryT &whole) : head(whole), tail(whole) {
  // An earlier launch may keep a temporary in the same place.
  size_t cut = whole.launches.size();
  while (cut > 0 && !writesCheck(*whole.launches[cut - 1], whole))
    --cut;
  head.launches.resize(cut);
  head.outputs.clear();
  tail.launches.erase(tail.launches.begin(), tail.launches.begin() + cut);
  tail.inputs.clear();
}

} // namespace demi
