//===- Arenas.cpp - A program's GPU memory, and its mirror ----------------===//

#include "runtime/cuda/Arenas.h"

#include "runtime/cuda/Operator.h"
#include "runtime/format/Accumulators.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <sys/mman.h>

using namespace demi::format;

namespace demi::cuda {

static constexpr const char *tensors = "its tensors";

Arenas::Segment::Segment(uint64_t begin, size_t size, const char *purpose)
    : begin(begin), bytes(aligned(size)), purpose(purpose) {
  // The system refuses to map nothing.
  void *mapping = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED)
    throw Error("the program needs " + std::to_string(bytes >> 20) +
                " MiB of address space, which the system refused\nnote: raise "
                "the limit that 'ulimit -v' shows");
  mirror = static_cast<std::byte *>(mapping);
}

Arenas::Segment::~Segment() { munmap(mirror, bytes + 1); }

Arenas::Arenas(const DescriptionT &description, CUstream stream)
    : stream(stream) {
  extend(description, 0);
}

void Arenas::extend(const DescriptionT &description, uint64_t stateBegin) {
  uint64_t inUse = std::max(stateBytesInUse(description), stateBegin);
  std::vector<std::unique_ptr<Segment>> added;
  std::vector<Segment *> needed;
  auto add = [&](uint64_t begin, uint64_t end, const char *purpose) {
    return added
        .emplace_back(std::make_unique<Segment>(begin, end - begin, purpose))
        .get();
  };
  if (inUse > stateBegin || state.empty())
    needed.push_back(add(stateBegin, inUse, tensors));
  if (description.state_bytes > inUse)
    add(inUse, description.state_bytes, "accumulated gradients");
  std::unique_ptr<Segment> larger;
  if (!scratch || !holdsScratchOf(description)) {
    larger = std::make_unique<Segment>(0, description.scratch_bytes, tensors);
    needed.push_back(larger.get());
    // There may be no room for both. If this fails, the next use allocates it.
    if (scratch)
      scratch->memory = {};
  }

  place(needed);
  if (larger)
    scratch = std::move(larger);
  std::ranges::move(added, std::back_inserter(state));
}

void Arenas::place(std::span<Segment *const> segments) {
  size_t total = 0;
  for (Segment *segment : segments) {
    segment->memory = tryAllocate(segment->bytes);
    total += segment->bytes;
  }
  if (!std::ranges::all_of(segments, [](const Segment *segment) {
        return segment->memory.get() != 0;
      })) {
    // The error compares the whole need with all that is free.
    for (Segment *segment : segments)
      segment->memory = {};
    failToAllocate(total, segments.front()->purpose);
  }
  for (Segment *segment : segments)
    if (segment->bytes > 0)
      driver().memsetD8Async(segment->memory.get(), 0, segment->bytes, stream);
}

size_t Arenas::size() const {
  size_t total = scratch->memory.get() ? scratch->bytes : 0;
  for (const auto &segment : state)
    total += segment->memory.get() ? segment->bytes : 0;
  return total;
}

Arenas::Segment &Arenas::segmentOf(const BufferT &buffer) {
  Segment *segment = buffer.arena == Arena::Scratch
                         ? scratch.get()
                         : std::ranges::upper_bound(state, buffer.offset, {},
                                                    &Segment::begin)[-1]
                               .get();
  if (!segment->memory.get())
    place({&segment, 1});
  return *segment;
}

ByteRange Arenas::rangeOf(const BufferT &buffer) {
  Segment &segment = segmentOf(buffer);
  CUdeviceptr begin = segment.memory.get() + (buffer.offset - segment.begin);
  return {begin, begin + byteCount(buffer)};
}

void Arenas::download(Segment &segment, ByteRange range) {
  driver().memcpyDtoHAsync(segment.mirror + range.begin,
                           segment.memory.get() + range.begin, range.size(),
                           stream);
}

std::byte *Arenas::view(const BufferT &buffer) {
  handToHost();
  Segment &segment = segmentOf(buffer);
  uint64_t next = buffer.offset - segment.begin;
  ByteRange wanted{next, next + byteCount(buffer)};
  // Ports overlap, and what is in view already may hold the host's writes.
  bool isNew = false;
  auto downloadUpTo = [&](uint64_t end) {
    if (next < end) {
      download(segment, {next, end});
      isNew = true;
    }
  };
  for (ByteRange known : segment.viewed) {
    downloadUpTo(std::min(known.begin, wanted.end));
    next = std::max(next, known.end);
  }
  downloadUpTo(wanted.end);
  if (isNew) {
    driver().streamSynchronize(stream);
    if (segment.viewed.empty())
      mirrored.push_back(&segment);
    segment.viewed.push_back(wanted);
    coalesce(segment.viewed);
  }
  return segment.mirror + wanted.begin;
}

void Arenas::releaseViews() {
  handToDevice();
  for (Segment *segment : mirrored) {
    segment->viewed.clear();
    // Only advice: the pages are given back to the system.
    madvise(segment->mirror, segment->bytes, MADV_DONTNEED);
  }
  mirrored.clear();
}

void Arenas::handToDevice() {
  if (isHostsTurn && !mirrored.empty()) {
    for (const Segment *segment : mirrored)
      for (ByteRange range : segment->viewed)
        driver().memcpyHtoDAsync(segment->memory.get() + range.begin,
                                 segment->mirror + range.begin, range.size(),
                                 stream);
    driver().streamSynchronize(stream);
  }
  isHostsTurn = false;
}

void Arenas::handToHost() {
  if (isHostsTurn)
    return;
  for (Segment *segment : mirrored)
    for (ByteRange range : segment->viewed)
      download(*segment, range);
  driver().streamSynchronize(stream);
  isHostsTurn = true;
}

} // namespace demi::cuda
