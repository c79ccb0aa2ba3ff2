//===- Function.cpp - The function that a graph is becoming ---------------===//

#include "passes/Lower/Function.h"

#include "passes/Lower/Rules.h"
#include "passes/TrainingStep.h"

#include "mlir/IR/Iterators.h"

using namespace mlir;
using namespace demi::onnx_ir;

namespace demi::lower {

int64_t getOpset(NodeOp node) {
  return static_cast<int64_t>(
      node.getOpset().value_or(node->getParentOfType<GraphOp>().getOpset()));
}

bool isLive(Operation *op, const DenseSet<Value> &live) {
  if (isa<OutputOp>(op))
    return isa<GraphOp>(op->getParentOp()) || isLive(op->getParentOp(), live);
  if (auto node = dyn_cast<NodeOp>(op);
      node && node.getDomain() == step::domain)
    return true;
  return llvm::any_of(op->getResults(),
                      [&](Value result) { return live.contains(result); });
}

DenseSet<Value> findLiveValues(GraphOp graph) {
  DenseSet<Value> live;
  graph.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
    if (isLive(op, live))
      live.insert_range(op->getOperands());
  });
  return live;
}

Function::Function(GraphOp graph, ir::VariableTable &variables)
    : builder(UnknownLoc::get(graph.getContext()), graph.getContext()),
      variables(variables), evaluator(variables), live(findLiveValues(graph)) {
  graph.walk(
      [&](Operation *op) { positions.try_emplace(op, positions.size()); });
}

void Function::lowerBlock(Block &block) {
  for (Operation &op : block) {
    if (!isLive(&op, live))
      continue;
    if (auto initializer = dyn_cast<InitializerOp>(op))
      lowerInitializer(initializer);
    else if (auto node = dyn_cast<NodeOp>(op))
      lowerNode(node);
  }
}

void Function::lowerNode(NodeOp op) {
  focusOn(op);
  Node node(op, *this);
  const Rule *rule = Rules::get().find(op);
  node.require(rule != nullptr, "is not supported");
  if (Tensor result = rule->lower(node))
    node.set(0, result);
  for (OpResult result : op.getResults())
    node.require(!node.wants(result.getResultNumber()) ||
                     bindings.contains(result),
                 "has its output {0} in use, which is not supported",
                 result.getResultNumber());
}

void Function::lowerInitializer(InitializerOp initializer) {
  focusOn(initializer, "initializer", initializer.getLabel());
  if (ir::VariableOp variable = variableOf.lookup(initializer)) {
    checkShape(cast<ShapedType>(variable.getType()).getShape());
    bindings[initializer].tensor = builder.read(variable);
  } else {
    bindings[initializer] = bindConstant(initializer.getValue());
  }
}

Binding Function::bindConstant(Attribute tensor) {
  if (ElementsAttr values = toComputeType(tensor)) {
    checkShape(values.getShapedType().getShape());
    return {builder.constant(values), {}, {}};
  }
  auto type = dyn_cast<TypeAttr>(tensor);
  auto shaped = type ? dyn_cast<ShapedType>(type.getValue()) : nullptr;
  return {{}, {}, shaped ? getTypeName(shaped.getElementType()) : "string"};
}

void Function::focusOn(Operation *op, StringRef noun, StringRef name) {
  builder.setLoc(op->getLoc());
  subject = noun.empty() ? "" : noun.str() + " " + quoted(name) + " ";
}

InFlightDiagnostic Function::report(const Refusal &refusal) const {
  InFlightDiagnostic error = emitError(builder.getLoc())
                             << subject << refusal.cause;
  if (!refusal.wayOut.empty())
    error.attachNote() << refusal.wayOut;
  return error;
}

} // namespace demi::lower
