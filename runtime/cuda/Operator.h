//===- Operator.h - The code behind one launch ------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_OPERATOR_H
#define DEMI_RUNTIME_CUDA_OPERATOR_H

#include "runtime/cuda/Device.h"
#include "runtime/format/Program.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace demi::cuda {

/// Of every buffer and work space.
inline constexpr size_t alignment = 256;

constexpr size_t aligned(size_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// An operation at fixed types and shapes. It keeps no address between calls,
/// so launches that differ only in their buffers' places share one, and those
/// may run at the same time. The context is current in all of its functions,
/// which throw `demi::Error`.
class Operator {
public:
  virtual ~Operator() = default;

  /// `buffers` are the inputs, then the outputs. `workspace` holds nothing of
  /// value. The stream may be capturing, so this neither waits nor allocates.
  virtual void enqueue(std::span<const CUdeviceptr> buffers,
                       CUdeviceptr workspace, CUstream stream) = 0;
  virtual size_t workspaceBytes() const { return 0; }
  /// For profiles.
  virtual std::string implementation() const = 0;

  /// A library may have several ways to do the work, the likeliest first. The
  /// functions above follow the chosen one, which is 0 at first.
  virtual size_t candidateCount() const { return 1; }
  virtual void choose(size_t candidate) {}
};

/// What a library may offer for one launch.
struct PlanLimits {
  /// At least 1.
  size_t candidates;
  size_t workspaceBytes;
};

/// cuBLASLt and cuDNN, each loaded and with a handle for the current context.
/// They must outlive their operators.
class Blas;
class Dnn;
std::shared_ptr<Blas> loadBlas(const Device &device);
std::shared_ptr<Dnn> loadDnn(const Device &device, bool deterministic = false);

// These take no empty buffer.
std::unique_ptr<Operator> createMatMul(Blas &, const format::MatMulT &,
                                       const format::LaunchT &,
                                       const PlanLimits &);
std::unique_ptr<Operator> createConvolution(Dnn &, const format::ConvolutionT &,
                                            const format::LaunchT &,
                                            const PlanLimits &);
std::unique_ptr<Operator> createAttention(Dnn &, const format::AttentionT &,
                                          const format::LaunchT &,
                                          const PlanLimits &);
std::unique_ptr<Operator> createCopy(const format::LaunchT &);

/// Zeroes the launch's outputs.
std::unique_ptr<Operator> createZeroFill(const format::LaunchT &);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_OPERATOR_H
