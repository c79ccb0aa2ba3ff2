//===- Capture.cpp - Records a stream's work as a graph -------------------===//

#include "runtime/cuda/Capture.h"

#include <unordered_set>

namespace demi::cuda {
namespace {

struct CaptureState {
  /// Null unless the stream is capturing.
  CUgraph graph = nullptr;
  std::vector<CUgraphNode> frontier = {};
};

} // namespace

Capture::Capture(CUstream stream) : stream(stream) {
  // The global mode would restrict the application's other threads too.
  driver().streamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

Capture::~Capture() {
  Graph graph;
  if (!isFinished)
    driver().streamEndCapture.unchecked(stream, graph.out());
}

static CaptureState stateOf(CUstream stream) {
  CUstreamCaptureStatus status = {};
  CUgraph graph = nullptr;
  const CUgraphNode *nodes = nullptr;
  size_t count = 0;
  // The driver refuses to leave out edge data that a library has set. Such data
  // only lets a successor start early, so ignoring it is safe.
  const CUgraphEdgeData *edges = nullptr;
  driver().streamGetCaptureInfo(stream, &status, /*id=*/nullptr, &graph, &nodes,
                                &edges, &count);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE)
    return {};
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture");
  return {graph, {nodes, nodes + count}};
}

std::vector<CUgraphNode> Capture::frontier() const {
  return stateOf(stream).frontier;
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

Graph Capture::end() {
  isFinished = true;
  Graph graph;
  driver().streamEndCapture(stream, graph.out());
  return graph;
}

GraphExec Capture::finish() { return instantiate(end(), stream); }

GraphExec instantiate(const Graph &graph, CUstream stream) {
  GraphExec executable;
  driver().graphInstantiate(executable.out(), graph.get(), /*flags=*/0);
  driver().graphUpload(executable.get(), stream);
  return executable;
}

bool addToCapture(CUstream stream, const Graph &child) {
  CaptureState state = stateOf(stream);
  if (!state.graph)
    return false;
  CUgraphNode node = nullptr;
  driver().graphAddChildGraphNode(&node, state.graph, state.frontier.data(),
                                  state.frontier.size(), child.get());
  driver().streamUpdateCaptureDependencies(stream, &node, /*edges=*/nullptr, 1,
                                           CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  return true;
}

} // namespace demi::cuda
