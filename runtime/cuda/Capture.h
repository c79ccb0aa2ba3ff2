//===- Capture.h - Records a stream's work as a graph -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_CAPTURE_H
#define DEMI_RUNTIME_CUDA_CAPTURE_H

#include "runtime/cuda/Driver.h"

#include <vector>

namespace demi::cuda {

/// While it lasts, work on the stream is recorded instead of run.
class Capture {
public:
  explicit Capture(CUstream stream);
  Capture(const Capture &) = delete;
  Capture &operator=(const Capture &) = delete;
  /// Drops a capture that was not finished, so that the stream works again.
  ~Capture();

  /// The nodes that the next work will wait for.
  std::vector<CUgraphNode> frontier() const;
  /// `nodes` may have repeats.
  void setFrontier(std::vector<CUgraphNode> nodes);

  Graph end();
  /// As `end`, but ready to be launched.
  GraphExec finish();

private:
  CUstream stream;
  bool isFinished = false;
};

GraphExec instantiate(const Graph &graph, CUstream stream);

/// If the stream is capturing, adds a copy of `child` as its next work.
bool addToCapture(CUstream stream, const Graph &child);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_CAPTURE_H
