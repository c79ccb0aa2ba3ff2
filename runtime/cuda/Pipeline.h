//===- Pipeline.h - Feeds the GPU while it works ----------------*- C++ -*-===//
//
// A call's inputs cannot go straight to their ports, which the call before is
// still using. They go from pinned memory to a staging buffer on a stream of
// their own, and a copy within the GPU moves them on when their turn comes. Its
// scalars come back the same way, before the next call can overwrite them.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CUDA_PIPELINE_H
#define DEMI_RUNTIME_CUDA_PIPELINE_H

#include "runtime/cuda/Arenas.h"
#include "runtime/cuda/Replay.h"

#include <array>

namespace demi::cuda {

class Pipeline {
public:
  /// One call runs while the host prepares the next.
  static constexpr int depth = 2;

  /// It can serve each entry of the program. `stream` is the arenas'.
  Pipeline(const format::DescriptionT &description, Arenas &arenas,
           CUstream stream);
  /// Waits for uploads that may still read its memory.
  ~Pipeline();

  /// Makes it serve these entries too. No call may be under way.
  void extend(const format::DescriptionT &description);
  /// Allocates now what the first use would.
  void reserve();
  size_t deviceBytes() const { return isReserved ? depth * inputBytes : 0; }

  // As in `Backend`.
  std::byte *stagedInput(int slot, const format::EntryT &entry, size_t input);
  void submit(int slot, const format::EntryT &entry, Replay &replay);
  void wait(int slot);
  float scalar(int slot, const format::BufferT &buffer) const;

private:
  struct Slot {
    PinnedMemory inputs, scalars;
    DeviceMemory staging;
    Event uploaded, finished;
    bool isRunning = false;
    /// The device memory that `scalars` holds a copy of, end to end.
    std::vector<ByteRange> readBack;
  };

  void findScalars(const format::EntryT &entry,
                   std::vector<ByteRange> &ranges) const;
  /// Waits until the slot's memory is the host's.
  Slot &claim(int slot);

  Arenas &arenas;
  CUstream stream;
  size_t inputBytes = 0, scalarBytes = 0;
  bool isReserved = false;
  Stream copyStream;
  std::array<Slot, depth> slots;
  int newestSlot = 0;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_PIPELINE_H
