//===- Graph.h - Captured work ----------------------------------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_DRIVER_GRAPH_H
#define DEMI_TEST_STANDIN_DRIVER_GRAPH_H

#include "test/standin/driver/Driver.h"

struct CUgraphNode_st {
  /// Its place in its graph. Nodes depend only on earlier ones.
  size_t index;
  demi::standin::Work work;
  std::vector<CUgraphNode> dependencies;
  /// The event that it records, if that is its work.
  CUevent event = nullptr;
};

struct CUgraph_st {
  /// Whether each node is one of `ends`, or must run before one.
  std::vector<bool> findAncestors(const std::vector<CUgraphNode> &ends) const;

  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
};

namespace demi::standin {

/// Hands a graph whose capture has ended to the caller.
CUgraph publish(std::shared_ptr<CUgraph_st> graph);

/// Throws unless the graph is that of a capture which goes on.
void requireCapturing(CUgraph graph);

/// Runs work now, and moves the clock, unless it is not ready.
bool tryToPerform(const Work &work);

/// Makes the event complete when all that the stream now holds has run.
void attachEvent(CUevent event, CUstream stream);

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_DRIVER_GRAPH_H
