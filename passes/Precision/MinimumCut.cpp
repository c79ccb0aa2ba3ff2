//===- MinimumCut.cpp - Minimum s-t cuts ----------------------------------===//

#include "passes/Precision/MinimumCut.h"

#include <algorithm>

using namespace demi;

FlowNetwork::Vertex FlowNetwork::addVertex() {
  outgoing.emplace_back();
  return outgoing.size() - 1;
}

void FlowNetwork::addEdge(Vertex from, Vertex to, int64_t capacity) {
  outgoing[from].push_back(edges.size());
  edges.push_back({to, capacity});
  outgoing[to].push_back(edges.size());
  edges.push_back({from, 0});
}

bool FlowNetwork::findLevels() {
  levels.assign(outgoing.size(), -1);
  levels[source] = 0;
  std::vector<Vertex> queue = {source};
  for (size_t next = 0; next < queue.size(); ++next) {
    Vertex from = queue[next];
    for (unsigned index : outgoing[from]) {
      auto [to, room] = edges[index];
      if (room == 0 || levels[to] >= 0)
        continue;
      levels[to] = levels[from] + 1;
      queue.push_back(to);
    }
  }
  return levels[sink] >= 0;
}

// The search keeps its own stack, because a path is as long as the model.
void FlowNetwork::saturateShortestPaths() {
  std::vector<unsigned> tried(outgoing.size()), path;
  while (true) {
    Vertex at = path.empty() ? source : edges[path.back()].to;
    if (at == sink) {
      auto narrowest = std::ranges::min_element(
          path, {}, [&](unsigned index) { return edges[index].room; });
      int64_t flow = edges[*narrowest].room;
      for (unsigned index : path) {
        edges[index].room -= flow;
        edges[index ^ 1].room += flow;
      }
      path.erase(narrowest, path.end());
    } else if (tried[at] < outgoing[at].size()) {
      unsigned index = outgoing[at][tried[at]];
      if (edges[index].room > 0 && levels[edges[index].to] == levels[at] + 1)
        path.push_back(index);
      else
        ++tried[at];
    } else if (path.empty()) {
      return;
    } else {
      levels[at] = -1;
      path.pop_back();
    }
  }
}

std::vector<bool> FlowNetwork::cut() {
  while (findLevels())
    saturateShortestPaths();
  std::vector<bool> reached(levels.size());
  for (Vertex vertex = 0; vertex < levels.size(); ++vertex)
    reached[vertex] = levels[vertex] >= 0;
  return reached;
}
