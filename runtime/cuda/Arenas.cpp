//===- Arenas.cpp - A program's GPU memory, and its mirror ----------------===//

#include "runtime/cuda/Arenas.h"

#include "runtime/cuda/Operator.h"
#include "runtime/format/Accumulators.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <sys/mman.h>

using namespace demi::format;

namespace demi::cuda {

Arenas::Arenas(const DescriptionT &description, CUstream stream)
    : stream(stream), accumulatorOffset(stateBytesInUse(description)),
      accumulatorBytes(description.state_bytes - accumulatorOffset),
      scratchOffset(aligned(accumulatorOffset)),
      bytes(std::max(scratchOffset + description.scratch_bytes, alignment)),
      memory(allocate(bytes, "its tensors")) {
  driver().memsetD8Async(memory.get(), 0, bytes, stream);
  void *mapping =
      mmap(nullptr, bytes + accumulatorBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED)
    throw Error("the program needs " + std::to_string(bytes >> 20) +
                " MiB of address space, which the system refused\nnote: raise "
                "the limit that 'ulimit -v' shows");
  mirror = static_cast<std::byte *>(mapping);
}

Arenas::~Arenas() { munmap(mirror, bytes + accumulatorBytes); }

std::byte *Arenas::mirrorOf(CUdeviceptr address) const {
  if (accumulators.get() && address - accumulators.get() < accumulatorBytes)
    return mirror + bytes + (address - accumulators.get());
  return mirror + (address - memory.get());
}

ByteRange Arenas::rangeOf(const BufferT &buffer) {
  if (buffer.arena == Arena::State && accumulatorBytes > 0 &&
      buffer.offset >= accumulatorOffset) {
    if (!accumulators.get()) {
      accumulators = allocate(accumulatorBytes, "accumulated gradients");
      driver().memsetD8Async(accumulators.get(), 0, accumulatorBytes, stream);
    }
    CUdeviceptr begin = accumulators.get() + buffer.offset - accumulatorOffset;
    return {begin, begin + byteCount(buffer)};
  }
  CUdeviceptr begin = memory.get() + buffer.offset +
                      (buffer.arena == Arena::Scratch ? scratchOffset : 0);
  return {begin, begin + byteCount(buffer)};
}

void Arenas::download(ByteRange range) {
  driver().memcpyDtoHAsync(mirrorOf(range.begin), range.begin, range.size(),
                           stream);
}

std::byte *Arenas::view(const BufferT &buffer) {
  handToHost();
  ByteRange wanted = rangeOf(buffer);
  // Ports overlap, and what is in view already may hold the host's writes.
  bool isNew = false;
  uint64_t next = wanted.begin;
  auto downloadUpTo = [&](uint64_t end) {
    if (next < end) {
      download({next, end});
      isNew = true;
    }
  };
  for (ByteRange known : viewed) {
    downloadUpTo(std::min(known.begin, wanted.end));
    next = std::max(next, known.end);
  }
  downloadUpTo(wanted.end);
  if (isNew) {
    driver().streamSynchronize(stream);
    viewed.push_back(wanted);
    coalesce(viewed);
  }
  return mirrorOf(wanted.begin);
}

void Arenas::releaseViews() {
  handToDevice();
  viewed.clear();
  // Only advice: the pages are given back to the system.
  madvise(mirror, bytes + accumulatorBytes, MADV_DONTNEED);
}

void Arenas::handToDevice() {
  if (isHostsTurn && !viewed.empty()) {
    for (ByteRange range : viewed)
      driver().memcpyHtoDAsync(range.begin, mirrorOf(range.begin), range.size(),
                               stream);
    driver().streamSynchronize(stream);
  }
  isHostsTurn = false;
}

void Arenas::handToHost() {
  if (isHostsTurn)
    return;
  for (ByteRange range : viewed)
    download(range);
  driver().streamSynchronize(stream);
  isHostsTurn = true;
}

} // namespace demi::cuda
