//===- Sequence.cpp - Operators that together make one launch -------------===//

#include "runtime/cpu/Sequence.h"

#include <algorithm>

namespace demi::cpu {

Sequence::Place Sequence::addTemporary(size_t bytes) {
  Place place = {std::nullopt, temporaryBytes};
  temporaryBytes += roundToCacheLines(bytes);
  return place;
}

void Sequence::append(std::shared_ptr<Operator> op, std::vector<Place> places) {
  stageBytes = std::max(stageBytes, op->workspaceBytes());
  std::vector<void *> addresses(places.size());
  stages.push_back({std::move(op), std::move(places), std::move(addresses)});
}

void Sequence::run(void *const *buffers, std::byte *workspace) {
  auto resolve = [&](const Place &place) {
    return place.offset +
           (place.buffer ? static_cast<std::byte *>(buffers[*place.buffer])
                         : workspace);
  };
  for (Stage &stage : stages) {
    std::ranges::transform(stage.places, stage.addresses.begin(), resolve);
    stage.op->run(stage.addresses.data(), workspace + temporaryBytes);
  }
}

std::string Sequence::implementation() const {
  std::string text;
  for (const Stage &stage : stages)
    if (std::string name = stage.op->implementation();
        text.find(name) == std::string::npos)
      text += (text.empty() ? "" : ", ") + name;
  return text;
}

} // namespace demi::cpu
