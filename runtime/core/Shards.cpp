//===- Shards.cpp - Variables that no rank holds whole --------------------===//

#include "runtime/core/Shards.h"

#include "runtime/ranks/Communicator.h"

#include <algorithm>

using namespace demi::format;

namespace demi {

Shards::Shards(const DescriptionT &description, Backend &backend,
               Communicator *ranks)
    : backend(backend), ranks(ranks) {
  for (const auto &variable : description.variables)
    if (variable->role == Role::Bucket)
      holders[variable->name] = variable->buffer.get();
}

Shards::Part Shards::findPart(const VariableT &variable, int rank) const {
  const BufferT &holder = *holders.at(variable.holder);
  int64_t length = elementCount(holder.shape), begin = rank * length;
  int64_t first = std::max(variable.start, begin);
  int64_t end = std::min(variable.start + elementCount(variable.buffer->shape),
                         begin + length);
  if (first >= end)
    return {};
  size_t width = elementBytes(holder.type);
  Part part{(first - variable.start) * width, (end - first) * width, holder};
  part.buffer.offset += (first - begin) * width;
  part.buffer.shape = {end - first};
  return part;
}

void Shards::store(const VariableT &variable,
                   std::span<const std::byte> value) {
  if (Part part = findPart(variable, ranks ? ranks->rank() : 0); part.size > 0)
    std::ranges::copy(value.subspan(part.first, part.size),
                      backend.address(part.buffer));
}

std::span<std::byte> Shards::view(const VariableT &variable) {
  if (auto found = views.find(&variable); found != views.end())
    return found->second;
  std::vector<std::byte> whole(byteCount(*variable.buffer));
  for (int rank = 0; rank < (ranks ? ranks->size() : 1); ++rank) {
    Part part = findPart(variable, rank);
    if (part.size == 0)
      continue;
    std::span piece = std::span(whole).subspan(part.first, part.size);
    if (!ranks || rank == ranks->rank())
      std::copy_n(backend.address(part.buffer), part.size, piece.begin());
    if (ranks)
      ranks->broadcast(piece, rank);
  }
  return views[&variable] = std::move(whole);
}

void Shards::releaseViews() {
  for (const auto &[variable, value] : views)
    store(*variable, value);
  views.clear();
}

} // namespace demi
