//===- MinimumCut.h - Minimum s-t cuts --------------------------*- C++ -*-===//

#ifndef DEMI_PASSES_PRECISION_MINIMUMCUT_H
#define DEMI_PASSES_PRECISION_MINIMUMCUT_H

#include <cstdint>
#include <vector>

namespace demi {

/// A directed graph with integer capacities, cut by Dinic's algorithm.
class FlowNetwork {
public:
  using Vertex = unsigned;
  static constexpr Vertex source = 0, sink = 1;
  /// The finite capacities must add up to less.
  static constexpr int64_t infinite = int64_t{1} << 61;

  Vertex addVertex();
  void addEdge(Vertex from, Vertex to, int64_t capacity);

  /// For each vertex, whether it is on the source's side. Of all minimum cuts
  /// this is the one with the fewest there.
  std::vector<bool> cut();

private:
  /// Edges `2i` and `2i + 1` are each other's reverse.
  struct Edge {
    Vertex to;
    int64_t room;
  };
  bool findLevels();
  void saturateShortestPaths();

  std::vector<Edge> edges;
  std::vector<std::vector<unsigned>> outgoing{2};
  /// The distance from the source along edges that have room, or -1.
  std::vector<int> levels;
};

} // namespace demi

#endif // DEMI_PASSES_PRECISION_MINIMUMCUT_H
