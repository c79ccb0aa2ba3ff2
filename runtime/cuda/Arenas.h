//===- Arenas.h - A program's GPU memory, and its mirror --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_ARENAS_H
#define DEMI_RUNTIME_CUDA_ARENAS_H

#include "runtime/cuda/Dependencies.h"
#include "runtime/cuda/Device.h"
#include "runtime/format/Program.h"

#include <memory>

namespace demi::cuda {

/// The scratch arena is one allocation. The state has one for what each
/// compilation brought, so it never moves, and one more for its accumulators
/// when they are first needed.
///
/// The host sees them through a mirror, of which only the parts that it has
/// viewed take memory and are ever copied. Those belong to one side at a time,
/// and are copied when that changes.
class Arenas {
public:
  /// `stream` is where all work on the arenas is queued.
  Arenas(const format::DescriptionT &description, CUstream stream);

  /// As in `Backend`. No work may be queued, and nothing be in view. Even if it
  /// throws, a scratch arena that was too small may have moved.
  void extend(const format::DescriptionT &description, uint64_t stateBegin);
  bool holdsScratchOf(const format::DescriptionT &description) const {
    return description.scratch_bytes <= scratch->bytes;
  }

  /// What has been allocated.
  size_t size() const;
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
  /// The part of an arena from the offset `begin` on.
  struct Segment {
    Segment(uint64_t begin, size_t bytes, const char *purpose);
    Segment(const Segment &) = delete;
    ~Segment();

    uint64_t begin;
    size_t bytes;
    const char *purpose;
    /// Null until it is needed.
    DeviceMemory memory;
    std::byte *mirror;
    /// Coalesced, and counted from the segment's start.
    std::vector<ByteRange> viewed;
  };

  /// Allocates all of them, or none.
  void place(std::span<Segment *const> segments);
  Segment &segmentOf(const format::BufferT &buffer);
  void download(Segment &segment, ByteRange range);

  CUstream stream;
  std::unique_ptr<Segment> scratch;
  /// In the order of their offsets.
  std::vector<std::unique_ptr<Segment>> state;
  /// Those that have something in view.
  std::vector<Segment *> mirrored;
  bool isHostsTurn = true;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_ARENAS_H
