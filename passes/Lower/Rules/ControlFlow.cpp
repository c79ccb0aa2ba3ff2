//===- ControlFlow.cpp - Branches that fold and loops that unroll ---------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

using Bindings = SmallVector<Binding>;

static bool decide(Node &node, Value condition, StringRef wayOut) {
  node.require(condition && sizeOf(condition) == 1,
               "needs one value as its condition");
  if (std::optional<double> known = node.tryKnowSplat(node.b.wrap(condition)))
    return *known != 0;
  throw Refusal{"has a condition that depends on the data or on a trained "
                "weight, so it cannot be compiled ahead of time",
                wayOut.str()};
}

static Tensor lowerIf(Node &node) {
  bool holds =
      decide(node, node.any(0), "compute both branches, and choose with Where");
  for (auto [i, output] : llvm::enumerate(node.call(
           holds ? "then_branch" : "else_branch", {}, node.numOutputs())))
    node.set(i, output);
  return {};
}

namespace {
/// The state of a `Loop` or a `Scan`. Its outputs are the values that it
/// carries, and then those that it collects from each trip.
class Unrolling {
public:
  Unrolling(Node &node, size_t firstCarried, size_t numCarried) : node(node) {
    for (size_t i : llvm::seq(numCarried))
      carried.push_back(node.binding(firstCarried + i));
    // The node may leave out its last outputs, and its body may not.
    numOutputs = llvm::range_size(
        node.subgraph("body").getOps<demi::onnx_ir::OutputOp>());
  }

  /// Runs the body on `front`, the carried values and `back`. Returns its first
  /// `numControls` outputs, which precede the carried ones.
  Bindings runTrip(ArrayRef<Binding> front, ArrayRef<Binding> back,
                   size_t numControls) {
    node.beginTrip();
    Bindings inputs(front);
    llvm::append_range(inputs, carried);
    llvm::append_range(inputs, back);
    Bindings outputs = node.call(
        "body", inputs, std::max(numOutputs, numControls + carried.size()));
    ArrayRef<Binding> rest = ArrayRef(outputs).drop_front(numControls);
    llvm::copy(rest.take_front(carried.size()), carried.begin());
    collected.resize(rest.size() - carried.size());
    for (auto [items, item] :
         llvm::zip(collected, rest.drop_front(carried.size())))
      items.push_back(item.tensor);
    outputs.truncate(numControls);
    return outputs;
  }

  /// Collected values stack along `axes`, and backward where `reversed` says.
  Tensor finish(ArrayRef<int64_t> axes = {}, ArrayRef<int64_t> reversed = {}) {
    for (auto [i, value] : llvm::enumerate(carried))
      node.set(i, value);
    for (size_t i = 0; carried.size() + i < node.numOutputs(); ++i) {
      if (!node.wants(carried.size() + i))
        continue;
      node.require(i < collected.size(),
                   "collects nothing for its output {0}, which is in use",
                   carried.size() + i);
      if (i < reversed.size() && reversed[i])
        std::ranges::reverse(collected[i]);
      node.set(carried.size() + i,
               stack(collected[i], i < axes.size() ? axes[i] : 0));
    }
    return {};
  }

private:
  Tensor stack(ArrayRef<Value> items, int64_t axis) const {
    SmallVector<Tensor> parts;
    for (Value item : items) {
      node.require(item && item.getType() == items.front().getType(),
                   "needs a tensor of one type and shape from each trip");
      Tensor part = node.b.wrap(item);
      axis = node.resolveAxis(axis, part.rank() + 1);
      parts.push_back(insertAxis(part, axis));
    }
    return concat(parts, axis);
  }

  Node &node;
  size_t numOutputs;
  Bindings carried;
  SmallVector<SmallVector<Value>> collected;
};
} // namespace

static Binding bind(Tensor x) { return {x.value(), {}, {}}; }

static Tensor unrollLoop(Node &node) {
  static constexpr StringLiteral wayOut =
      "only a loop whose trips follow from constants and input shapes can be "
      "unrolled; repeat its body a fixed number of times, and mask with Where";
  if (node.has(0) && !node.tryKnow(node.any(0)))
    throw Refusal{"has a trip count that depends on the data, so it cannot be "
                  "compiled ahead of time",
                  wayOut.str()};
  int64_t trips = node.has(0) ? node.knownInteger(0) : INT64_MAX;
  Binding condition =
      bind(node.has(1) ? node.bools(1) : node.fill(1, {}, node.b.getI1Type()));
  Unrolling loop(node, 2, std::max<size_t>(node.numInputs(), 2) - 2);
  // With no condition of its own, a loop ignores that of its body.
  for (int64_t trip = 0;
       trip < trips && (!node.has(1) || decide(node, condition.tensor, wayOut));
       ++trip)
    condition =
        loop.runTrip({bind(node.constant(trip, {})), condition}, {}, 1).front();
  return loop.finish();
}

static Tensor lowerLoop(Node &node) {
  static constexpr StringLiteral usualSource =
      "; if this loop is an EmbeddingBag, pad the bags to one length, and use "
      "Embedding and a sum";
  try {
    return unrollLoop(node);
  } catch (Refusal &refusal) {
    if (!refusal.wayOut.empty() && !refusal.wayOut.ends_with(usualSource))
      refusal.wayOut += usualSource;
    throw;
  }
}

static Tensor lowerScan(Node &node) {
  if (node.opset < 9)
    throw Refusal{"has the batch axis of opset 8, which is not supported",
                  "export with opset 9 or later"};
  auto numInputs = static_cast<int64_t>(node.numInputs());
  int64_t numScanned = node.integer("num_scan_inputs");
  node.require(numScanned >= 1 && numScanned <= numInputs,
               "cannot scan {0} of its {1} inputs", numScanned, numInputs);
  auto readList = [&](StringRef name) {
    return node.list(name).value_or(Shape());
  };
  Shape axes = readList("scan_input_axes"),
        reversed = readList("scan_input_directions");
  axes.resize(numScanned);
  reversed.resize(numScanned);
  SmallVector<Tensor> scanned;
  for (auto [i, axis] : llvm::enumerate(axes)) {
    Tensor x = node.any(numInputs - numScanned + i);
    scanned.push_back(moveAxis(x, node.resolveAxis(axis, x.rank()), 0));
    node.require(scanned.back().dim(0) == scanned.front().dim(0),
                 "scans axes of the sizes {0} and {1} together",
                 scanned.front().dim(0), scanned.back().dim(0));
  }

  Unrolling loop(node, 0, numInputs - numScanned);
  int64_t trips = scanned.front().dim(0);
  for (int64_t trip : llvm::seq(trips)) {
    Bindings items;
    for (auto [x, isReversed] : llvm::zip(scanned, reversed))
      items.push_back(bind(
          removeAxis(slice(x, 0, isReversed ? trips - 1 - trip : trip, 1), 0)));
    loop.runTrip({}, items, 0);
  }
  return loop.finish(readList("scan_output_axes"),
                     readList("scan_output_directions"));
}

/// An optional value is one that is bound, or omitted.
static Tensor lowerOptional(Node &node) {
  node.set(0, node.has(0) ? node.binding(0) : Binding());
  return {};
}

void demi::lower::addControlFlowRules(Rules &rules) {
  rules.add("If", 25, lowerIf, "The condition is known.");
  rules.add("Loop", 25, lowerLoop,
            "The trip count and each trip's condition are known.");
  rules.add("Scan", 25, lowerScan, "Not as of opset 8.");
  rules.add("Optional", 15, lowerOptional);
  rules.add("OptionalHasElement", 18, [](Node &node) {
    return node.fill(node.has(0), {}, node.b.getI1Type());
  });
  rules.add("OptionalGetElement", 18, [](Node &node) {
    node.set(0, node.binding(0));
    return Tensor();
  });
}
