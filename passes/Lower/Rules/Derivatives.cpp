//===- Derivatives.cpp - Nodes that differentiate other nodes -------------===//
//
// Such a node lowers the others a second time, and applies the gradient rules
// to the ops that this gives. Those that were lowered the first time would not
// do: views fold across the borders of nodes. `demi-simplify` merges the two.
//
//===----------------------------------------------------------------------===//

#include "passes/Lower/Rules/Derivatives.h"

#include "passes/Autodiff/Rules.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;
using onnx_ir::NodeOp;

/// Adds a copy of `like` before `node`, whose inputs are bound to `inputs`.
static NodeOp makeTwin(Node &node, NodeOp like, ArrayRef<Binding> inputs) {
  Function &function = node.function;
  OpBuilder b(node.op);
  auto operands = llvm::map_to_vector(inputs, [&](const Binding &input) {
    Value operand = b.create<onnx_ir::OmittedOp>(
        like.getLoc(), onnx_ir::ValueType::get(b.getContext()));
    function.bindings[operand] = input;
    return operand;
  });
  auto twin = mlir::cast<NodeOp>(b.cloneWithoutRegions(*like));
  twin->setOperands(operands);
  function.live.insert(twin.getResult(0));
  // The twin of a dropout draws the same mask.
  function.positions[twin] = function.positions.lookup(like);
  return twin;
}

/// Unlike `Function::lowerNode`, it leaves the builder's location alone.
static Tensor lowerTwin(NodeOp twin, Function &function) {
  Node node(twin, function);
  const Rule *rule = Rules::get().find(twin);
  Tensor result = rule->lower(node);
  return result ? result
                : node.b.wrap(function.bindings[twin.getResult(0)].tensor);
}

Tensor lower::lowerAs(Node &node, const char *type, ArrayRef<Tensor> inputs) {
  node.require(node.numOutputs() > 0, "has no output");
  NodeOp twin =
      makeTwin(node, node.op, llvm::map_to_vector(inputs, [](Tensor x) {
                 return Binding{x.value(), {}, {}};
               }));
  twin.setOpType(type);
  twin.removeDomainAttr();
  twin.removeOpsetAttr();
  return lowerTwin(twin, node.function);
}

namespace {
/// Differentiates the ops that are built while it lives.
class Tape {
public:
  explicit Tape(Node &node)
      : node(node), statistics(node.function.statistics),
        ranges(node.function.ranges) {
    node.function.ranges.clear();
  }
  /// A node that is lowered again must have no effect again.
  ~Tape() {
    node.function.statistics = std::move(statistics);
    node.function.ranges = std::move(ranges);
  }

  /// A copy of `x` that nothing folds through.
  Tensor watch(Tensor x) {
    auto copy = node.b.create<UnrealizedConversionCastOp>(x.type(), x.value());
    watched.push_back(copy);
    return node.b.wrap(copy.getResult(0));
  }
  /// The gradient by each watched tensor, if that by `y` is `g`.
  SmallVector<Tensor> pullBack(Tensor y, Tensor g);

private:
  Node &node;
  decltype(Function::statistics) statistics;
  decltype(Function::ranges) ranges;
  SmallVector<UnrealizedConversionCastOp> watched;
};
} // namespace

SmallVector<Tensor> Tape::pullBack(Tensor y, Tensor g) {
  llvm::SetVector<Operation *> dependent(watched.begin(), watched.end());
  auto isDependent = [&](Value value) {
    return isFloat(value) && dependent.contains(value.getDefiningOp());
  };
  if (!watched.empty())
    for (Operation &op : llvm::make_range(watched.front()->getIterator(),
                                          node.b.getInsertionPoint()))
      if (llvm::any_of(op.getOperands(), isDependent))
        dependent.insert(&op);

  DenseMap<Value, Tensor> gradients = {{y, g}};
  for (Operation *op :
       llvm::reverse(dependent.getArrayRef().drop_front(watched.size()))) {
    Tensor byResult = gradients.lookup(op->getResult(0));
    if (!byResult)
      continue;
    FailureOr<OperandGradients> terms = differentiate(op, byResult);
    node.require(succeeded(terms), "needs a gradient that {0} does not have",
                 op->getName().getStringRef());
    for (auto [operand, term] : llvm::zip(op->getOperands(), *terms))
      if (term && isDependent(operand)) {
        Tensor &total = gradients[operand];
        total = total ? total + term : term;
      }
  }
  return llvm::map_to_vector(watched, [&](UnrealizedConversionCastOp copy) {
    Tensor gradient = gradients.lookup(copy.getResult(0));
    Value x = copy.getOperand(0);
    copy.getResult(0).replaceAllUsesWith(x);
    return gradient ? gradient : node.b.splat(0, typeOf(x));
  });
}

/// Sets each output that is wanted, in order, to one of `gradients`.
static void setWanted(Node &node, ArrayRef<Tensor> gradients) {
  for (size_t i : llvm::seq(node.numOutputs()))
    if (node.wants(i))
      node.set(i, gradients.consume_front());
}

Tensor lower::lowerPullBack(Node &node) {
  Tensor g = node.floats(0);
  node.requireShape(g, node.floats(1).shape(), "a gradient");
  auto forward = node.op->getOperand(1).getDefiningOp<NodeOp>();
  node.require(forward && forward.getBodies().empty() &&
                   forward.getResult(0) == node.op->getOperand(1) &&
                   node.numOutputs() <= forward.getNumOperands(),
               "has outputs that are not gradients by a node's inputs");
  Node original(forward, node.function);
  Tape tape(node);
  SmallVector<Binding> inputs;
  for (auto [i, operand] : llvm::enumerate(forward.getInputs())) {
    inputs.push_back(node.function.bindings.lookup(operand));
    if (node.wants(i))
      inputs.back().tensor = tape.watch(original.floats(i));
  }
  Tensor y = lowerTwin(makeTwin(node, forward, inputs), node.function);
  setWanted(node, tape.pullBack(y, g));
  return {};
}

/// The nodes that compute `y` from `variables`, in order.
static SmallVector<NodeOp> findNodesBetween(ValueRange variables, Value y) {
  DenseSet<Value> needed = {y}, given(variables.begin(), variables.end());
  SmallVector<NodeOp> nodes;
  for (Operation *op = y.getDefiningOp(); op; op = op->getPrevNode()) {
    auto node = dyn_cast<NodeOp>(op);
    if (!node || llvm::none_of(op->getResults(), [&](Value result) {
          return needed.contains(result) && !given.contains(result);
        }))
      continue;
    nodes.push_back(node);
    op->walk(
        [&](Operation *inner) { needed.insert_range(inner->getOperands()); });
  }
  return llvm::to_vector(llvm::reverse(nodes));
}

/// The importer appends to the node's own inputs the values that `xs`, `zs` and
/// `y` name.
static Tensor lowerGradient(Node &node) {
  size_t count = 0;
  for (StringRef name : {"xs", "zs"})
    if (auto names = dyn_cast_if_present<ArrayAttr>(node.setting(name)))
      count += names.size();
  node.require(node.numInputs() == 2 * count + 1 && node.numOutputs() <= count,
               "needs an input for each name in 'xs' and 'zs', and those and "
               "'y' must name values that are made before it");
  Function &function = node.function;
  ValueRange variables = node.op->getOperands().slice(count, count);
  Value target = node.op->getOperands().back();

  auto outside = function.bindings;
  Tape tape(node);
  SmallVector<Binding> values;
  for (size_t i : llvm::seq(count)) {
    values.push_back(node.binding(i));
    if (node.wants(i))
      values.back().tensor = tape.watch(node.floats(i));
  }
  auto bindVariables = [&] {
    for (auto [variable, value] : llvm::zip_equal(variables, values))
      function.bindings[variable] = value;
  };
  bindVariables();
  for (NodeOp inner : findNodesBetween(variables, target)) {
    function.lowerNode(inner);
    if (inner.getNumResults() > 1)
      bindVariables();
  }
  function.focusOn(node.op);
  Tensor y = node.floats(2 * count);
  function.bindings = std::move(outside);
  setWanted(node, tape.pullBack(y, node.b.splat(1, y.type())));
  return {};
}

void lower::addDerivativeRules(Rules &rules) {
  rules.add({trainingDomain, "Gradient"}, 1, lowerGradient,
            "`y` must come before the node");
}
