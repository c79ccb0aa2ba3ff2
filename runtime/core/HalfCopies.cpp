//===- HalfCopies.cpp - Which half copies are out of date -----------------===//

#include "runtime/core/HalfCopies.h"

#include "runtime/format/Buffer.h"

#include <algorithm>
#include <utility>

using namespace demi::format;

namespace demi {
namespace {

using Buffers = std::vector<std::unique_ptr<BufferT>>;

/// The state that an entry reads, or that it writes.
class StateRanges {
public:
  StateRanges(const EntryT &entry, Buffers LaunchT::*side) {
    for (const auto &launch : entry.launches)
      for (const auto &buffer : *launch.*side)
        if (buffer->arena == Arena::State)
          ranges.push_back(
              {buffer->offset, buffer->offset + byteCount(*buffer)});
    std::ranges::sort(ranges, {}, &Range::begin);
    for (size_t i = 1; i < ranges.size(); ++i)
      ranges[i].reach = std::max(ranges[i].reach, ranges[i - 1].reach);
  }

  bool overlap(const Buffers &buffers) const {
    return std::ranges::any_of(buffers, [&](const auto &buffer) {
      auto first =
          std::ranges::upper_bound(ranges, buffer->offset, {}, &Range::reach);
      return first != ranges.end() &&
             first->begin < buffer->offset + byteCount(*buffer);
    });
  }

private:
  /// `reach` is the furthest end of this range and those before it.
  struct Range {
    uint64_t begin, reach;
  };
  std::vector<Range> ranges;
};

} // namespace

void HalfCopies::survey(const DescriptionT &description, uint64_t stateBegin) {
  // Later `Prepare` entries come last, so the known launches keep their places.
  size_t seen = 0;
  for (const auto &entry : description.entries)
    if (entry->kind == EntryKind::Prepare)
      for (const auto &launch : entry->launches)
        if (seen++ == derivations.size()) {
          bool isNew =
              std::ranges::any_of(launch->outputs, [&](const auto &output) {
                return output->offset >= stateBegin;
              });
          derivations.push_back({launch.get(), isNew});
          staleCount += isNew;
        }

  std::vector<bool> canBeStale(derivations.size());
  for (const auto &entry : description.entries) {
    StateRanges reads(*entry, &LaunchT::inputs);
    StateRanges writes(*entry, &LaunchT::outputs);
    Use &use = uses[entry.get()] = {};
    for (size_t i = 0; i < derivations.size(); ++i) {
      const LaunchT &launch = *derivations[i].launch;
      if (entry->kind != EntryKind::Prepare && reads.overlap(launch.outputs))
        use.reads.push_back(i);
      if (writes.overlap(launch.outputs)) {
        use.refreshes.push_back(i);
      } else if (writes.overlap(launch.inputs)) {
        use.spoils.push_back(i);
        canBeStale[i] = true;
      }
    }
  }

  auto isAlwaysFresh = [&](size_t i) {
    return !canBeStale[i] && !derivations[i].isStale;
  };
  for (const auto &entry : description.entries) {
    Use &use = uses[entry.get()];
    std::erase_if(use.reads, isAlwaysFresh);
    std::erase_if(use.refreshes, isAlwaysFresh);
    if (use.reads.empty() && use.refreshes.empty() && use.spoils.empty())
      uses.erase(entry.get());
  }
}

const EntryT *HalfCopies::findRefresh(const EntryT &entry) {
  auto use = staleCount > 0 ? uses.find(&entry) : uses.end();
  if (use == uses.end())
    return nullptr;
  Copies stale;
  std::ranges::copy_if(use->second.reads, std::back_inserter(stale),
                       [&](size_t i) { return derivations[i].isStale; });
  if (stale.empty())
    return nullptr;
  EntryT &refresh = refreshes[stale];
  if (refresh.launches.empty()) {
    for (size_t i : stale)
      refresh.launches.push_back(
          std::make_unique<LaunchT>(*derivations[i].launch));
    uses[&refresh].refreshes = stale;
  }
  return &refresh;
}

void HalfCopies::mark(const Copies &copies, bool isStale) {
  for (size_t i : copies)
    if (std::exchange(derivations[i].isStale, isStale) != isStale)
      staleCount = isStale ? staleCount + 1 : staleCount - 1;
}

void HalfCopies::noteCall(const EntryT &entry) {
  auto use = uses.find(&entry);
  if (use == uses.end())
    return;
  if (staleCount > 0)
    mark(use->second.refreshes, false);
  mark(use->second.spoils, true);
}

} // namespace demi
