//===- PackedWeights.cpp - Weights kept as oneDNN wants them --------------===//

#include "runtime/cpu/PackedWeights.h"

#include "runtime/format/Buffer.h"

#include <algorithm>

using namespace demi::format;

namespace demi::cpu {

class PackedWeights::Product final : public Operator {
public:
  Product(std::unique_ptr<Operator> pack, std::unique_ptr<Operator> product,
          size_t bufferCount, size_t bytes, Copies &copies,
          PackedWeights &owner)
      : pack(std::move(pack)), product(std::move(product)),
        addresses(bufferCount), bytes(bytes), copies(copies), owner(owner) {}

  void run(void *const *buffers, std::byte *workspace) override {
    // A program that is called once is not to pay for the memory.
    Copy passing = {workspace + stageBytes()};
    Copy &copy = owner.unspoiledCalls > 1 ? copies[buffers[1]] : passing;
    if (!copy.data)
      copy.data = owner.allocate(bytes);
    if (copy.version != owner.version) {
      void *sides[] = {buffers[1], copy.data};
      pack->run(sides, workspace);
      copy.version = owner.version;
    }
    std::copy_n(buffers, addresses.size(), addresses.begin());
    addresses[1] = copy.data;
    product->run(addresses.data(), workspace);
  }

  size_t workspaceBytes() const override { return stageBytes() + bytes; }
  std::string implementation() const override {
    return "kept weights, " + product->implementation();
  }

private:
  size_t stageBytes() const {
    return roundToCacheLines(
        std::max(pack->workspaceBytes(), product->workspaceBytes()));
  }

  std::unique_ptr<Operator> pack, product;
  std::vector<void *> addresses;
  size_t bytes;
  Copies &copies;
  PackedWeights &owner;
};

std::byte *PackedWeights::allocate(size_t bytes) {
  constexpr size_t leastChunkBytes = 32 << 20;
  bytes = roundToCacheLines(bytes);
  if (bytes > bytesLeft)
    bytesLeft = chunks.emplace_back(std::max(bytes, leastChunkBytes)).size();
  std::byte *start = chunks.back().data() + chunks.back().size() - bytesLeft;
  bytesLeft -= bytes;
  return start;
}

void PackedWeights::survey(const DescriptionT &description) {
  for (const auto &variable : description.variables)
    if (variable->role == Role::HalfCopy &&
        halfCopies.insert(variable->buffer->offset).second)
      halfBytes += byteCount(*variable->buffer);
  for (const auto &entry : description.entries)
    trains |=
        entry->kind == EntryKind::Train || entry->kind == EntryKind::Update;
}

bool PackedWeights::isSpoiledBy(const EntryT &entry) {
  return std::ranges::any_of(entry.launches, [](const auto &launch) {
    return std::ranges::any_of(launch->outputs, [](const auto &output) {
      return output->arena == Arena::State && elementBytes(output->type) == 2;
    });
  });
}

bool PackedWeights::suits(const LaunchT &launch) const {
  // The memory is in no plan, so training and large models do without.
  constexpr uint64_t maxHalfBytes = 512 << 20;
  if (trains || halfBytes > maxHalfBytes ||
      !(launch.operation.AsMatMul() || launch.operation.AsConvolution()))
    return false;
  const BufferT &weights = *launch.inputs[1];
  return weights.arena == Arena::State && elementBytes(weights.type) == 2 &&
         halfCopies.contains(weights.offset);
}

std::unique_ptr<Operator> PackedWeights::keep(std::unique_ptr<Operator> pack,
                                              std::unique_ptr<Operator> product,
                                              size_t bufferCount,
                                              const std::string &layout,
                                              size_t bytes) {
  return std::make_unique<Product>(std::move(pack), std::move(product),
                                   bufferCount, bytes, copiesByLayout[layout],
                                   *this);
}

} // namespace demi::cpu
