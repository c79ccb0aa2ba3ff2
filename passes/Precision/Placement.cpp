//===- Placement.cpp - Where casts cost least -----------------------------===//

#include "passes/Precision/Placement.h"

#include "passes/Precision/MinimumCut.h"

using namespace demi;

// The source's side of the cut is half.
std::vector<bool> PlacementProblem::solve() const {
  constexpr int64_t infinite = FlowNetwork::infinite;
  FlowNetwork network;
  std::vector<FlowNetwork::Vertex> vertices;
  for (const Node &node : nodes) {
    // A pinned node is merged into its terminal.
    if (node.pin != Pin::Free) {
      vertices.push_back(node.pin == Pin::Half ? FlowNetwork::source
                                               : FlowNetwork::sink);
      continue;
    }
    vertices.push_back(network.addVertex());
    network.addEdge(FlowNetwork::source, vertices.back(), node.fullCost);
  }

  // Every path from one of a value's nodes to another crosses the same edge,
  // so one cast serves any number of readers.
  for (const Value &value : values) {
    FlowNetwork::Vertex anyHalf = network.addVertex();
    FlowNetwork::Vertex allHalf = network.addVertex();
    network.addEdge(anyHalf, allHalf, value.castCost);
    for (NodeId node : value.nodes) {
      network.addEdge(vertices[node], anyHalf, infinite);
      network.addEdge(allHalf, vertices[node], infinite);
    }
  }
  for (auto [node, required] : implications)
    network.addEdge(vertices[node], vertices[required], infinite);

  std::vector<bool> sides = network.cut(), isHalf;
  isHalf.reserve(vertices.size());
  for (FlowNetwork::Vertex vertex : vertices)
    isHalf.push_back(sides[vertex]);
  return isHalf;
}
