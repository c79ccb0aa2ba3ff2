//===- Ranks.cpp - A program as one rank runs it --------------------------===//

#include "runtime/format/Ranks.h"

#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "runtime/format/Sharding.h"

#include <algorithm>
#include <utility>

using namespace demi::format;

namespace demi {

/// Keeps the variant of a sharded optimizer that is for `size` ranks.
static void selectVariant(DescriptionT &description, int size) {
  std::vector<int> sizes = shardedFor(description);
  if (sizes.empty())
    return;
  if (!std::ranges::binary_search(sizes, size)) {
    std::string list;
    for (int other : sizes)
      list += (list.empty() ? "" : ", ") + std::to_string(other);
    throw Error("the program's optimizer is sharded for " + list +
                " ranks, and this run has " + std::to_string(size) +
                "\nnote: compile it with --ranks " + std::to_string(size) +
                ", or give 'demi train' the model as --source");
  }
  auto isOther = [&](const auto &part) {
    return part->ranks != 0 && part->ranks != size;
  };
  std::erase_if(description.entries, isOther);
  std::erase_if(description.variables, isOther);
  description.state_bytes = stateBytesOfRank(description, size);
}

static void placeBuffers(LaunchT &launch, int rank, int size) {
  const CollectiveT *collective = launch.operation.AsCollective();
  if (collective && collective->kind == CollectiveKind::ReduceScatter)
    launch.outputs[0]->shape[0] /= size;
  for (const auto *buffers : {&launch.inputs, &launch.outputs})
    for (const auto &buffer : *buffers)
      if (std::exchange(buffer->per_rank, false))
        buffer->offset += rank * byteCount(*buffer);
}

static void addExchanges(DescriptionT &description) {
  std::vector<std::unique_ptr<EntryT>> exchanges;
  for (const auto &entry : description.entries)
    if (entry->kind == EntryKind::Accumulate)
      exchanges.emplace_back(std::make_unique<EntryT>(*entry))->kind =
          EntryKind::Exchange;

  auto idle = std::make_unique<EntryT>();
  idle->kind = EntryKind::Exchange;
  if (!exchanges.empty())
    for (const LaunchT *launch : findCollectives(*exchanges.front()))
      idle->launches.push_back(std::make_unique<LaunchT>(*launch));
  if (idle->launches.empty())
    throw Error("the program has no collectives, so it trains in one process "
                "only\nnote: compile it again, or give 'demi train' the model "
                "as --source");
  exchanges.push_back(std::move(idle));
  std::ranges::move(exchanges, std::back_inserter(description.entries));
}

void bindToRank(DescriptionT &description, int rank, int size,
                bool keepsCollectives) {
  std::erase_if(description.entries, [](const auto &entry) {
    return entry->kind == EntryKind::Exchange;
  });
  selectVariant(description, size);
  for (const auto &entry : description.entries)
    for (const auto &launch : entry->launches)
      placeBuffers(*launch, rank, size);
  if (size > 1 && description.loss != "none")
    addExchanges(description);
  if (size == 1 && keepsCollectives)
    return;
  for (const auto &entry : description.entries)
    if (entry->kind == EntryKind::Accumulate)
      std::erase_if(entry->launches, [](const auto &launch) {
        return launch->operation.AsCollective() != nullptr;
      });
}

} // namespace demi
