//===- Graph.cpp - Checking and replaying captured work -------------------===//

#include "test/standin/driver/Graph.h"

#include <algorithm>
#include <set>
#include <span>

using namespace demi::standin;

struct CUgraphExec_st {
  /// All the nodes as one.
  Work work;
  std::vector<CUevent> events;
};

static auto &graphs = *new Handles<CUgraph_st>("graph");
static auto &executables = *new Handles<CUgraphExec_st>("executable graph");

void demi::standin::releaseGraphs() {
  graphs.clear();
  executables.clear();
}

CUgraph demi::standin::publish(std::shared_ptr<CUgraph_st> graph) {
  return graphs.add(std::move(graph));
}

std::vector<bool>
CUgraph_st::findAncestors(const std::vector<CUgraphNode> &ends) const {
  std::vector<bool> found(nodes.size());
  for (CUgraphNode end : ends)
    found[end->index] = true;
  for (size_t i = nodes.size(); i-- > 0;)
    if (found[i])
      for (CUgraphNode dependency : nodes[i]->dependencies)
        found[dependency->index] = true;
  return found;
}

std::string demi::standin::findConflict(const Work &first, const Work &second) {
  std::string conflict;
  auto compare = [&](const Work &writer, const Work &other,
                     const std::vector<Range> &touched, const char *verb) {
    for (Range written : writer.writes)
      for (Range range : touched)
        if (conflict.empty() && written.overlaps(range))
          conflict = describe("{} writes and {} {} the bytes at {}",
                              writer.name, other.name, verb,
                              reinterpret_cast<void *>(
                                  std::max(written.address, range.address)));
  };
  compare(first, second, second.reads, "reads");
  compare(first, second, second.writes, "writes");
  compare(second, first, first.reads, "reads");
  return conflict;
}

static void checkDependencies(const CUgraph_st &graph) {
  for (const auto &node : graph.nodes) {
    std::vector<bool> isBefore = graph.findAncestors(node->dependencies);
    for (size_t i = 0; i < node->index; ++i) {
      if (isBefore[i])
        continue;
      std::string conflict = findConflict(graph.nodes[i]->work, node->work);
      require(conflict.empty(), "no dependency orders nodes {} and {}, but {}",
              i, node->index, conflict);
    }
  }
}

/// The order least like that of the capture: always the latest node that may
/// run. It shows up what the ranges of some work leave out.
static std::vector<Work> schedule(const CUgraph_st &graph) {
  std::vector<size_t> waitsFor;
  std::vector<std::vector<size_t>> dependents(graph.nodes.size());
  std::set<size_t, std::greater<>> ready;
  for (const auto &node : graph.nodes) {
    waitsFor.push_back(node->dependencies.size());
    for (CUgraphNode dependency : node->dependencies)
      dependents[dependency->index].push_back(node->index);
    if (node->dependencies.empty())
      ready.insert(node->index);
  }
  std::vector<Work> order;
  while (!ready.empty()) {
    size_t next = ready.extract(ready.begin()).value();
    order.push_back(graph.nodes[next]->work);
    for (size_t dependent : dependents[next])
      if (--waitsFor[dependent] == 0)
        ready.insert(dependent);
  }
  return order;
}

/// The same bytes in few ranges, since each launch compares them with others.
static std::vector<Range> merge(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::address);
  std::vector<Range> merged;
  for (Range range : ranges) {
    if (merged.empty() ||
        range.address > merged.back().address + merged.back().bytes)
      merged.push_back(range);
    Range &last = merged.back();
    last.bytes = std::max<size_t>(last.bytes,
                                  range.address + range.bytes - last.address);
  }
  return merged;
}

/// All the nodes as one, which keeps its place where one of them is not ready.
static Work flatten(const CUgraph_st &graph) {
  checkDependencies(graph);
  std::vector<Range> reads, writes;
  for (const auto &node : graph.nodes) {
    const Work &work = node->work;
    reads.insert(reads.end(), work.reads.begin(), work.reads.end());
    writes.insert(writes.end(), work.writes.begin(), work.writes.end());
  }
  auto order = std::make_shared<std::vector<Work>>(schedule(graph));
  auto next = std::make_shared<size_t>(0);
  auto advance = [order, next] {
    while (*next < order->size() && tryToPerform((*order)[*next]))
      ++*next;
    return *next == order->size();
  };
  return {"a graph",          merge(reads),
          merge(writes),      [next] { *next = 0; },
          /*microseconds=*/0, advance};
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph,
                                  const CUgraphNode *dependencies, size_t size,
                                  CUgraph child) {
  return call(__func__, [&] {
    requireCapturing(graph);
    for (CUgraphNode dependency : std::span(dependencies, size))
      require(std::ranges::count(graph->nodes, dependency,
                                 &std::shared_ptr<CUgraphNode_st>::get),
              "a dependency is no node of this graph");
    graph->nodes.push_back(std::make_shared<CUgraphNode_st>(
        CUgraphNode_st{graph->nodes.size(),
                       flatten(*graphs.get(child)),
                       {dependencies, dependencies + size}}));
    *node = graph->nodes.back().get();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph handle,
                                     unsigned long long flags) {
  return call(__func__, [&] {
    require(flags == 0, "the stand-in takes no flags");
    const CUgraph_st &graph = *graphs.get(handle);
    Work work = flatten(graph);
    CUgraphExec executable = *result = executables.add();
    executable->work = std::move(work);
    for (const auto &node : graph.nodes)
      if (node->event)
        executable->events.push_back(node->event);
  });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] {
    executables.get(executable);
    require(!isCapturing(stream), "a capture cannot upload a graph");
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] {
    require(!isCapturing(stream), "a capture cannot launch a graph");
    submit(stream, executables.get(executable)->work);
    for (CUevent event : executable->events)
      attachEvent(event, stream);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { executables.remove(executable); });
}
