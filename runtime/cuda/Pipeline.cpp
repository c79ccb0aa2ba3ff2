//===- Pipeline.cpp - Feeds the GPU while it works ------------------------===//

#include "runtime/cuda/Pipeline.h"

#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <cstring>

using namespace demi::format;

namespace demi::cuda {

/// Where an input starts in a slot. Past the last one, the size of them all.
static size_t offsetOf(const EntryT &entry, size_t input) {
  size_t offset = 0;
  for (const auto &port : std::span(entry.inputs).first(input))
    offset += aligned(byteCount(*port->buffer));
  return offset;
}

static std::byte *at(const PinnedMemory &memory, size_t offset) {
  return static_cast<std::byte *>(memory.get()) + offset;
}

static PinnedMemory allocatePinned(size_t bytes) {
  PinnedMemory memory;
  CUresult status = driver().memHostAlloc.unchecked(
      memory.out(), std::max<size_t>(bytes, 1), /*flags=*/0);
  if (status != CUDA_SUCCESS)
    throw Error("cannot pin " + std::to_string((bytes >> 20) + 1) +
                " MiB of the host's memory for a batch: " + describe(status) +
                "\nnote: use a smaller batch");
  return memory;
}

void Pipeline::findScalars(const EntryT &entry,
                           std::vector<ByteRange> &ranges) const {
  auto addThoseIn = [&](Arena arena) {
    auto add = [&](const BufferT &buffer) {
      if (buffer.arena == arena && byteCount(buffer) == sizeof(float))
        ranges.push_back(arenas.rangeOf(buffer));
    };
    for (const auto &port : entry.outputs)
      add(*port->buffer);
    for (const auto &check : entry.index_checks)
      add(*check->buffer);
  };
  // Starting a copy takes longer than moving this many more bytes. Only the
  // scratch arena is one allocation, though.
  constexpr size_t cheapGap = 16 << 10;
  ranges.clear();
  addThoseIn(Arena::Scratch);
  coalesce(ranges, cheapGap);
  addThoseIn(Arena::State);
  coalesce(ranges);
}

Pipeline::Pipeline(const DescriptionT &description, Arenas &arenas,
                   CUstream stream)
    : arenas(arenas), stream(stream), copyStream(createStream()) {
  extend(description);
}

void Pipeline::extend(const DescriptionT &description) {
  std::pair before(inputBytes, scalarBytes);
  // This also grows each list to its final capacity.
  for (Slot &slot : slots) {
    for (const auto &entry : description.entries) {
      findScalars(*entry, slot.readBack);
      size_t bytes = 0;
      for (ByteRange range : slot.readBack)
        bytes += range.size();
      scalarBytes = std::max(scalarBytes, bytes);
      inputBytes = std::max(inputBytes, offsetOf(*entry, entry->inputs.size()));
    }
  }
  if (std::pair(inputBytes, scalarBytes) != before)
    isReserved = false;
}

Pipeline::~Pipeline() {
  driver().streamSynchronize.unchecked(copyStream.get());
}

void Pipeline::reserve() {
  if (isReserved)
    return;
  for (Slot &slot : slots) {
    slot.staging = allocate(inputBytes, "a batch in transit");
    slot.inputs = allocatePinned(inputBytes);
    slot.scalars = allocatePinned(scalarBytes);
    slot.uploaded = createEvent(CU_EVENT_DISABLE_TIMING);
    slot.finished = createEvent(CU_EVENT_DISABLE_TIMING);
  }
  isReserved = true;
}

Pipeline::Slot &Pipeline::claim(int index) {
  reserve();
  Slot &slot = slots[index];
  if (std::exchange(slot.isRunning, false))
    driver().eventSynchronize(slot.finished.get());
  return slot;
}

std::byte *Pipeline::stagedInput(int slot, const EntryT &entry, size_t input) {
  return at(claim(slot).inputs, offsetOf(entry, input));
}

void Pipeline::submit(int index, const EntryT &entry, Replay &replay) {
  Slot &slot = claim(index);
  arenas.handToDevice();
  if (size_t bytes = offsetOf(entry, entry.inputs.size())) {
    driver().memcpyHtoDAsync(slot.staging.get(), slot.inputs.get(), bytes,
                             copyStream.get());
    driver().eventRecord(slot.uploaded.get(), copyStream.get());
    driver().streamWaitEvent(stream, slot.uploaded.get(), /*flags=*/0);
  }
  for (size_t i = 0; i < entry.inputs.size(); ++i)
    if (ByteRange port = arenas.rangeOf(*entry.inputs[i]->buffer); port.size())
      driver().memcpyDtoDAsync(port.begin,
                               slot.staging.get() + offsetOf(entry, i),
                               port.size(), stream);

  replay.enqueue();

  findScalars(entry, slot.readBack);
  size_t offset = 0;
  for (ByteRange range : slot.readBack) {
    driver().memcpyDtoHAsync(at(slot.scalars, offset), range.begin,
                             range.size(), stream);
    offset += range.size();
  }
  driver().eventRecord(slot.finished.get(), stream);
  slot.isRunning = true;
  newestSlot = index;
}

void Pipeline::wait(int slot) {
  claim(slot);
  if (slot == newestSlot)
    arenas.handToHost();
}

float Pipeline::scalar(int slot, const BufferT &buffer) const {
  CUdeviceptr address = arenas.rangeOf(buffer).begin;
  size_t offset = 0;
  for (ByteRange range : slots[slot].readBack)
    offset +=
        std::clamp<uint64_t>(address, range.begin, range.end) - range.begin;
  float value = 0;
  std::memcpy(&value, at(slots[slot].scalars, offset), sizeof value);
  return value;
}

} // namespace demi::cuda
