//===- Capture.cpp - Records a stream's work as a graph -------------------===//

#include "runtime/cuda/Capture.h"

#include <unordered_set>

namespace demi::cuda {

Capture::Capture(CUstream stream) : stream(stream) {
  // The global mode would restrict the application's other threads too.
  driver().streamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

Capture::~Capture() {
  Graph graph;
  if (!isFinished)
    driver().streamEndCapture.unchecked(stream, graph.out());
}

std::vector<CUgraphNode> Capture::frontier() const {
  CUstreamCaptureStatus status = {};
  const CUgraphNode *nodes = nullptr;
  size_t count = 0;
  // The driver refuses to leave out edge data that a library has set. Such data
  // only lets a successor start early, so ignoring it is safe.
  const CUgraphEdgeData *edges = nullptr;
  driver().streamGetCaptureInfo(stream, &status, /*id=*/nullptr,
                                /*graph=*/nullptr, &nodes, &edges, &count);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture");
  return {nodes, nodes + count};
}

void Capture::setFrontier(std::vector<CUgraphNode> nodes) {
  // Not by sorting: the order of the edges must not depend on addresses, since
  // the driver lays the graph out on its queues by it.
  std::unordered_set<CUgraphNode> seen;
  std::erase_if(nodes,
                [&](CUgraphNode node) { return !seen.insert(node).second; });
  if (nodes != frontier())
    driver().streamUpdateCaptureDependencies(
        stream, nodes.data(), /*edges=*/nullptr, nodes.size(),
        CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

GraphExec Capture::finish() {
  isFinished = true;
  Graph graph;
  driver().streamEndCapture(stream, graph.out());
  GraphExec executable;
  driver().graphInstantiate(executable.out(), graph.get(), /*flags=*/0);
  driver().graphUpload(executable.get(), stream);
  return executable;
}

} // namespace demi::cuda
