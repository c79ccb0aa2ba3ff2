//===- Memory.cpp - Allocations, copies and fills -------------------------===//

#include "test/standin/driver/Driver.h"

#include <algorithm>
#include <cstring>

using namespace demi::standin;

namespace {
using Allocations = std::map<CUdeviceptr, std::vector<std::byte>>;

struct Memory {
  Allocations device, pinned;
  /// No x86 process has this address, and none is ever given out twice.
  CUdeviceptr next = CUdeviceptr(0xde) << 52;
};
} // namespace

static Memory &memory = *new Memory;

void demi::standin::releaseMemory() {
  memory.device.clear();
  memory.pinned.clear();
}

/// Null unless one allocation holds the whole range.
static std::byte *find(Allocations &allocations, Range range) {
  auto after = allocations.upper_bound(range.address);
  if (after == allocations.begin())
    return nullptr;
  auto &[start, bytes] = *std::prev(after);
  size_t offset = range.address - start;
  return offset < bytes.size() && range.bytes <= bytes.size() - offset
             ? &bytes[offset]
             : nullptr;
}

std::byte *demi::standin::hostView(Range range) {
  std::byte *view = nullptr;
  withLock([&] { view = find(memory.device, range); });
  if (!view && range.bytes)
    throw Violation(describe("no device allocation holds the {} bytes at {}",
                             range.bytes,
                             reinterpret_cast<void *>(range.address)),
                    CUDA_ERROR_ILLEGAL_ADDRESS);
  return view;
}

static size_t totalBytes() { return setting("DEMI_STAND_IN_MEMORY", 4L << 30); }

static size_t freeBytes() {
  size_t left = totalBytes();
  for (const auto &[address, bytes] : memory.device)
    left -= std::min(left, bytes.size());
  return left;
}

/// As NaNs, or as -1.
static std::vector<std::byte> poisoned(size_t bytes) {
  require(bytes > 0, "the size is 0");
  return std::vector<std::byte>(bytes, std::byte{0xff});
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return call(__func__, [&] {
    *free = freeBytes();
    *total = totalBytes();
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return call(__func__, [&] {
    forbidDuringCapture("allocating");
    if (bytes > freeBytes())
      throw Violation("", CUDA_ERROR_OUT_OF_MEMORY);
    // It is aligned to the 256 bytes that are promised, and to no more.
    *address = memory.next + 256;
    memory.device[*address] = poisoned(bytes);
    memory.next += (bytes / 4096 + 2) * 4096;
  });
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    forbidDuringCapture("allocating");
    std::vector<std::byte> block = poisoned(bytes);
    *address = block.data();
    memory.pinned[reinterpret_cast<CUdeviceptr>(*address)] = std::move(block);
  });
}

static void release(Allocations &allocations, CUdeviceptr address) {
  forbidDuringCapture("freeing");
  require(allocations.contains(address), "no allocation starts at {}",
          reinterpret_cast<void *>(address));
  finishAllWork();
  allocations.erase(address);
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&] { release(memory.device, address); });
}

CUresult cuMemFreeHost(void *address) {
  return call(__func__, [&] {
    release(memory.pinned, reinterpret_cast<CUdeviceptr>(address));
  });
}

/// Checks both sides of a copy to or from the host. Even pageable memory is
/// touched as late as possible, since the driver does not promise otherwise.
static void checkTransfer(Range host, Range device, CUstream stream) {
  hostView(device);
  bool isPinned = find(memory.pinned, {host.address, 1});
  require(!isPinned || find(memory.pinned, host),
          "the copy runs past the end of its pinned memory");
  require(isPinned || !isCapturing(stream),
          "a graph would keep an address in pageable memory");
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&] {
    Range host(from, bytes), device(to, bytes);
    checkTransfer(host, device, stream);
    submit(stream, {"an upload", {host}, {device}, [=] {
                      std::memcpy(hostView(device), from, bytes);
                    }});
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&] {
    Range host(to, bytes), device(from, bytes);
    checkTransfer(host, device, stream);
    submit(stream, {"a download", {device}, {host}, [=] {
                      std::memcpy(to, hostView(device), bytes);
                    }});
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&] {
    Range source(from, bytes), target(to, bytes);
    require(!source.overlaps(target), "the source and the target overlap");
    enqueue(stream, {"a copy", {source}, {target}, [=] {
                       std::memcpy(hostView(target), hostView(source), bytes);
                     }});
  });
}

template <typename Word>
static CUresult fill(const char *function, CUdeviceptr to, Word value,
                     size_t words, CUstream stream) {
  return call(function, [&] {
    require(to % sizeof(Word) == 0, "the address is misaligned");
    Range target(to, words * sizeof(Word));
    enqueue(stream, {"a fill", {}, {target}, [=] {
                       std::fill_n(reinterpret_cast<Word *>(hostView(target)),
                                   words, value);
                     }});
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t words,
                         CUstream stream) {
  return fill(__func__, to, value, words, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t words,
                          CUstream stream) {
  return fill(__func__, to, value, words, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t words,
                          CUstream stream) {
  return fill(__func__, to, value, words, stream);
}
