//===- Kernel.h - A GPU kernel, compiled for the host -----------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_SIMULATOR_KERNEL_H
#define DEMI_TEST_STANDIN_SIMULATOR_KERNEL_H

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace demi::standin {

struct Parameter {
  /// From `dereferenceable`. The arenas are one allocation each, so only this
  /// says where a buffer ends.
  size_t bytes;
  size_t alignment;
  bool isNoAlias;
  bool isWritten;
};

struct SharedArray {
  std::string name;
  size_t bytes;
  size_t alignment;
};

struct Kernel {
  std::string name;
  /// The only block size allowed, or 0.
  unsigned requiredThreads = 0;
  unsigned maxThreads = 1024;
  bool flushesSubnormals = false;
  std::vector<Parameter> parameters;
  std::vector<SharedArray> sharedArrays;
  /// One thread's work. It learns all else from the hooks in Grid.h.
  void (*entry)() = nullptr;

  size_t sharedBytes() const {
    size_t total = 0;
    for (const SharedArray &array : sharedArrays)
      total += array.bytes;
    return total;
  }
};

/// A kernel sees its parameters, and after them its shared arrays, at made-up
/// addresses that lie far apart. However a pointer was computed, and however
/// far it has strayed, its value tells which region it was derived from.
constexpr int regionBits = 48;
constexpr uint64_t addressOfRegion(size_t region) {
  return uint64_t(region + 1) << regionBits;
}
constexpr size_t regionOfAddress(uint64_t address) {
  return ((address + addressOfRegion(0) / 2) >> regionBits) - 1;
}

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_SIMULATOR_KERNEL_H
