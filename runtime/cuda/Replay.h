//===- Replay.h - An entry's launches, as one graph -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_REPLAY_H
#define DEMI_RUNTIME_CUDA_REPLAY_H

#include "runtime/cuda/Dependencies.h"
#include "runtime/cuda/Operator.h"

#include <functional>

namespace demi {
class Profiler;
} // namespace demi

namespace demi::cuda {

/// A launch, its operator and its device addresses.
struct BoundLaunch {
  const format::LaunchT *launch;
  Operator *op;
  /// The inputs, then the outputs.
  std::vector<ByteRange> buffers;
  ByteRange workspace = {};
};

/// Queues the launches of one entry on a stream, as often as asked.
class Replay {
public:
  virtual ~Replay() = default;
  virtual void enqueue() = 0;
};

enum class GraphForm { Overlapped, Chain, Off };
/// As `DEMI_CUDA_GRAPH` asks.
GraphForm chooseGraphForm();

/// One graph in which launches wait only for those whose memory they share,
/// unless `DEMI_CUDA_GRAPH` or a profile asks for another form. The entry and
/// the operators must outlive it.
std::unique_ptr<Replay> createReplay(const format::EntryT &entry,
                                     std::vector<BoundLaunch> launches,
                                     CUstream stream,
                                     std::shared_ptr<Profiler> profiler);

/// Waits for each launch, and then calls `after`.
std::unique_ptr<Replay>
createEagerReplay(std::vector<BoundLaunch> launches, CUstream stream,
                  std::function<void(const format::LaunchT &)> after = {});

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_REPLAY_H
