//===- Nccl.h - NCCL, loaded on demand --------------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_NCCL_H
#define DEMI_RUNTIME_CUDA_NCCL_H

#include "runtime/cuda/Dependencies.h"
#include "runtime/cuda/Device.h"
#include "runtime/ranks/Communicator.h"

namespace demi::cuda {

/// A `Collective` launch at its addresses.
struct CollectiveCall {
  format::CollectiveKind kind;
  format::ElementType type;
  ByteRange source, destination;

  bool operator==(const CollectiveCall &) const = default;
};

/// The GPUs of all ranks, as one of NCCL's communicators. It must outlive every
/// graph that has captured its calls. Functions throw `demi::Error`.
class Nccl {
public:
  virtual ~Nccl() = default;

  /// Whether collectives are to be captured. All ranks must do alike, so they
  /// are unless all have turned graphs off.
  virtual bool isCaptured() const = 0;
  /// It may wait for the other ranks, so it belongs within `supervise`.
  virtual void enqueue(const CollectiveCall &call, CUstream stream) = 0;

  /// Runs `action` on another thread, which has the context too. This one keeps
  /// the deadline, and listens for the other ranks.
  virtual void supervise(const std::function<void()> &action) = 0;
  /// Waits likewise for an event behind a collective.
  virtual void await(const Event &event) = 0;

  /// Makes the collectives that are under way give up, and all later ones fail.
  virtual void abort() = 0;
};

/// All ranks must call it. Runtimes of the same ranks that live at the same
/// time get the same one. With null it has this process alone.
std::shared_ptr<Nccl> joinNccl(const Device &device,
                               const std::shared_ptr<Communicator> &ranks);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_NCCL_H
