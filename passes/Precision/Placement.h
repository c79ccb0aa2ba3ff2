//===- Placement.h - Where casts cost least ---------------------*- C++ -*-===//
//
// The problem knows no dialect, so that any graph can be planned with it.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_PRECISION_PLACEMENT_H
#define DEMI_PASSES_PRECISION_PLACEMENT_H

#include <cstdint>
#include <utility>
#include <vector>

namespace demi {

/// Choose half or full precision for each node, at the least total cost.
struct PlacementProblem {
  using NodeId = unsigned;
  enum class Pin { Free, Half, Full };

  struct Node {
    Pin pin = Pin::Free;
    /// Paid if the node is in full precision.
    int64_t fullCost = 0;
  };
  struct Value {
    /// Its producer and its readers.
    std::vector<NodeId> nodes;
    /// Paid once, unless they all agree.
    int64_t castCost = 0;
  };

  std::vector<Node> nodes;
  std::vector<Value> values;
  /// The first may be half only if the second is. The pins must allow that.
  std::vector<std::pair<NodeId, NodeId>> implications;

  /// Whether each node is half. The answer is exact, and a node is half only if
  /// it is in every best answer.
  std::vector<bool> solve() const;
};

} // namespace demi

#endif // DEMI_PASSES_PRECISION_PLACEMENT_H
