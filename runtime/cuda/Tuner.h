//===- Tuner.h - Finds a library call's fastest candidate -------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_TUNER_H
#define DEMI_RUNTIME_CUDA_TUNER_H

#include "runtime/cuda/Operator.h"

namespace demi::cuda {

/// Tries operators in memory of its own, which it holds until it is destroyed.
class Tuner {
public:
  explicit Tuner(CUstream stream) : stream(stream) {}

  /// Runs each candidate, and chooses the fastest that works. That is worth
  /// doing for a single one too: on its first call a library may load code or
  /// allocate, which a capture forbids. If the GPU has no room for a trial, the
  /// first candidate stays.
  void tune(Operator &op, const format::LaunchT &launch);

private:
  struct Trial;

  /// False if there is no room.
  bool layOut(Operator &op, const format::LaunchT &launch);
  void fill(CUdeviceptr address, const format::BufferT &buffer);
  Trial rehearse(Operator &op, size_t candidate);
  void race(std::vector<Trial> &trials);

  CUstream stream;
  DeviceMemory memory;
  size_t capacity = 0;
  /// Of the operator at hand.
  std::vector<CUdeviceptr> buffers;
  CUdeviceptr workspace = 0;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_TUNER_H
