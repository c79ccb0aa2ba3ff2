//===- Arenas.h - A program's GPU memory, and its mirror --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_ARENAS_H
#define DEMI_RUNTIME_CUDA_ARENAS_H

#include "runtime/cuda/Dependencies.h"
#include "runtime/cuda/Device.h"
#include "runtime/format/Program.h"

namespace demi::cuda {

/// Both arenas in one allocation, but for the accumulators, which get theirs
/// when they are first needed. The host sees them through a mirror, of which
/// only the parts that it has viewed take memory and are ever copied. Those
/// belong to one side at a time, and are copied when that changes.
class Arenas {
public:
  /// `stream` is where all work on the arenas is queued.
  Arenas(const format::DescriptionT &description, CUstream stream);
  Arenas(const Arenas &) = delete;
  Arenas &operator=(const Arenas &) = delete;
  ~Arenas();

  size_t size() const {
    return bytes + (accumulators.get() ? accumulatorBytes : 0);
  }
  /// The buffer's device addresses.
  ByteRange rangeOf(const format::BufferT &buffer);

  /// The buffer in the mirror, once all queued work is done.
  std::byte *view(const format::BufferT &buffer);
  /// Gives the viewed parts to the GPU for good.
  void releaseViews();

  /// Before work is queued.
  void handToDevice();
  /// Waits for the queued work.
  void handToHost();

private:
  std::byte *mirrorOf(CUdeviceptr address) const;
  void download(ByteRange range);

  CUstream stream;
  size_t accumulatorOffset, accumulatorBytes, scratchOffset, bytes;
  DeviceMemory memory, accumulators;
  std::byte *mirror;
  /// Coalesced.
  std::vector<ByteRange> viewed;
  bool isHostsTurn = true;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_ARENAS_H
