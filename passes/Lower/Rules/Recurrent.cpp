//===- Recurrent.cpp - RNN, GRU and LSTM, unrolled ------------------------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

namespace {
/// One direction of a recurrent layer. Its gates lie side by side along the
/// last axis.
class Cell {
public:
  Cell(Node &node, int64_t direction, int64_t directions, int64_t gates,
       ArrayRef<StringRef> activations)
      : node(node), direction(direction), directions(directions),
        activations(activations) {
    Tensor x = timeFirst(node.data(0, 3));
    node.requireShape(x, x.shape().take_front(3), "an input");
    steps = x.dim(0);
    batch = x.dim(1);
    size = node.data(2, 3).dim(2);
    int64_t width = gates * size;
    checkShape({steps, batch, width});
    recurrence = read(2, {width, size}, "a recurrence");
    Tensor bias = read(3, 2 * width, "a bias");
    recurrentBias = slice(bias, 0, width, width);
    Tensor projected = matmul(reshape(x, {steps * batch, x.dim(2)}),
                              read(1, {width, x.dim(2)}, "a weight"),
                              /*transposeLhs=*/false, /*transposeRhs=*/true);
    inputs = projected + slice(bias, 0, 0, width);
  }

  /// This direction's part of an input, or zeros if it is omitted.
  Tensor read(size_t input, ArrayRef<int64_t> shape, StringRef what,
              bool isState = false) const {
    if (!node.has(input))
      return node.fill(0, shape, node.b.getF32Type());
    Tensor all = isState ? timeFirst(node.data(input, 3)) : node.floats(input);
    Shape expected = {directions};
    llvm::append_range(expected, shape);
    node.requireShape(all, expected, what);
    return removeAxis(slice(all, 0, direction, 1), 0);
  }

  Tensor inputAt(int64_t step) const {
    return slice(inputs, 0, step * batch, batch);
  }
  /// What the hidden state adds to `count` gates from the `first`.
  Tensor recur(Tensor hidden, int64_t first, int64_t count) const {
    Tensor product =
        matmul(hidden, slice(recurrence, 0, first * size, count * size),
               /*transposeLhs=*/false, /*transposeRhs=*/true);
    return product + slice(recurrentBias, 0, first * size, count * size);
  }
  Tensor gate(Tensor gates, int64_t index) const {
    return slice(gates, -1, index * size, size);
  }

  Tensor activate(size_t which, Tensor x) const {
    StringRef name = activations[which];
    if (auto names =
            dyn_cast_if_present<ArrayAttr>(node.setting("activations"))) {
      size_t index = direction * activations.size() + which;
      node.require(index < names.size() && isa<StringAttr>(names[index]),
                   "has too few 'activations'");
      name = llvm::cast<StringAttr>(names[index]);
    }
    node.require(llvm::is_contained({"Sigmoid", "Tanh", "Relu"}, name),
                 "has the activation {0}, and demi supports only Sigmoid, "
                 "Tanh and Relu",
                 demi::quoted(name));
    return unary(name == "Sigmoid" ? UnaryKind::Sigmoid
                 : name == "Tanh"  ? UnaryKind::Tanh
                                   : UnaryKind::Relu,
                 x);
  }

  /// Swaps the first two axes under `layout` 1, where the batch comes first.
  Tensor timeFirst(Tensor x) const {
    return node.flag("layout") ? moveAxis(x, 0, 1) : x;
  }

  Node &node;
  int64_t direction, directions, steps, batch, size;

private:
  ArrayRef<StringRef> activations;
  Tensor inputs, recurrence, recurrentBias;
};

/// The hidden state, and then an LSTM's memory.
using States = SmallVector<Tensor, 2>;
using Step = States (*)(const Cell &, Tensor input, const States &);
} // namespace

static States stepPlain(const Cell &cell, Tensor input, const States &states) {
  return {cell.activate(0, input + cell.recur(states[0], 0, 1))};
}

static States stepGated(const Cell &cell, Tensor input, const States &states) {
  Tensor hidden = states[0];
  bool resetsAfter = cell.node.flag("linear_before_reset");
  Tensor fed = cell.recur(hidden, 0, resetsAfter ? 3 : 2);
  Tensor update = cell.activate(0, cell.gate(input, 0) + cell.gate(fed, 0));
  Tensor reset = cell.activate(0, cell.gate(input, 1) + cell.gate(fed, 1));
  Tensor recalled = resetsAfter ? reset * cell.gate(fed, 2)
                                : cell.recur(reset * hidden, 2, 1);
  Tensor fresh = cell.activate(1, cell.gate(input, 2) + recalled);
  return {fresh + update * (hidden - fresh)};
}

static States stepLSTM(const Cell &cell, Tensor input, const States &states) {
  Tensor gates = input + cell.recur(states[0], 0, 4), memory = states[1];
  auto open = [&](int64_t index) {
    Tensor x = cell.gate(gates, index);
    if (cell.node.has(7))
      x = x +
          cell.gate(cell.read(7, 3 * cell.size, "peepholes"), index) * memory;
    return cell.activate(0, x);
  };
  Tensor kept = open(2) * memory, admitted = open(0);
  memory = kept + admitted * cell.activate(1, cell.gate(gates, 3));
  Tensor shown = open(1);
  return {shown * cell.activate(2, memory), memory};
}

/// Gives the hidden state of each step, and leaves the last `states`.
static Tensor unroll(const Cell &cell, Step step, bool isReversed,
                     States &states) {
  Node &node = cell.node;
  if (node.has(4))
    node.requireShape(node.integers(4), cell.batch, "lengths");
  SmallVector<Tensor> outputs(cell.steps);
  for (int64_t trip : llvm::seq(cell.steps)) {
    node.beginTrip();
    int64_t time = isReversed ? cell.steps - 1 - trip : trip;
    States next = step(cell, cell.inputAt(time), states);
    Tensor output = next[0];
    if (node.has(4)) {
      Tensor counts =
          insertAxis(node.integers(4), 1) > static_cast<double>(time);
      output = select(counts, output, 0);
      for (auto [state, old] : llvm::zip(next, states))
        state = select(counts, state, old);
    }
    states = next;
    outputs[time] = reshape(output, {1, 1, cell.batch, cell.size});
  }
  return concat(outputs, 0);
}

static Tensor lowerRecurrent(Node &node, Step step, int64_t gates,
                             ArrayRef<StringRef> activations,
                             size_t numStates) {
  node.require(!node.setting("clip") && !node.flag("input_forget"),
               "has 'clip' or 'input_forget' set, which is not supported");
  StringRef order =
      node.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = order == "bidirectional" ? 2 : 1;
  bool isBatchFirst = node.flag("layout");
  SmallVector<Tensor, 2> outputs;
  SmallVector<States, 2> lastStates(numStates);
  for (int64_t direction : llvm::seq(directions)) {
    Cell cell(node, direction, directions, gates, activations);
    States states;
    for (size_t i : llvm::seq(numStates))
      states.push_back(cell.read(5 + i, {cell.batch, cell.size}, "a state",
                                 /*isState=*/true));
    outputs.push_back(
        unroll(cell, step, order == "reverse" || direction == 1, states));
    for (auto [last, state] : llvm::zip(lastStates, states))
      last.push_back(insertAxis(state, isBatchFirst));
  }
  for (auto [i, last] : llvm::enumerate(lastStates))
    node.set(1 + i, concat(last, isBatchFirst));
  Tensor y = concat(outputs, 1);
  return isBatchFirst ? moveAxis(y, 2, 0) : y;
}

void demi::lower::addRecurrentRules(Rules &rules) {
  StringRef limit = "Unrolled. The activations are `Sigmoid`, `Tanh` or "
                    "`Relu`, with no `clip` or `input_forget`.";
  auto plain = [](Node &node) {
    return lowerRecurrent(node, stepPlain, 1, {"Tanh"}, 1);
  };
  auto gated = [](Node &node) {
    return lowerRecurrent(node, stepGated, 3, {"Sigmoid", "Tanh"}, 1);
  };
  auto lstm = [](Node &node) {
    return lowerRecurrent(node, stepLSTM, 4, {"Sigmoid", "Tanh", "Tanh"}, 2);
  };
  rules.add("RNN", 22, plain, limit);
  rules.add("GRU", 22, gated, limit);
  rules.add("LSTM", 22, lstm, limit);
}
