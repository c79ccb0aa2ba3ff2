//===- Step.cpp - The nodes that mark the parts of a training step --------===//

#include "dialects/demi/Annotations.h"
#include "passes/Lower/Rules/Derivatives.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Controls.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

/// The variable that the first input is.
static VariableOp getSubject(Node &node) {
  node.any(0);
  VariableOp variable =
      node.function.variableOf.lookup(node.op->getOperand(0).getDefiningOp());
  node.require(variable != nullptr, "needs an initializer that is not empty");
  return variable;
}

static Tensor readControl(Node &node, StringRef name, float initial) {
  return node.b.read(node.function.variables.getControl(name, initial));
}

static Tensor lowerLoss(Node &node) {
  Tensor y = node.data(0, 0);
  return y.size() == 1 ? reshape(y, {}) : reduceAll(ReduceKind::Sum, y);
}

static Tensor lowerWeightGradient(Node &node) {
  Tensor x = node.floats(0);
  VariableOp weight = getSubject(node);
  VariableOp gradient = node.function.variables.getCompanion(
      weight, Role::Accumulator, "grad", x.elementType());
  gradient->setAttr(ir::attr::gradient, FlatSymbolRefAttr::get(weight));
  if (node.has(1)) {
    node.requireShape(node.like(1, x), x.shape(), "a gradient");
    if (weight.getRole() == Role::Parameter)
      node.function.statistics[gradient] = node.floats(1);
  }
  return node.b.read(gradient);
}

static Tensor lowerRate(Node &node) {
  Tensor rate = node.floats(0);
  if (rate.size() != 1)
    return rate;
  if (std::optional<double> known = node.tryKnowSplat(rate);
      known && node.flag("settable", true))
    rate = reshape(
        readControl(node, control::learningRate, static_cast<float>(*known)),
        rate.shape());
  node.function
      .statistics[node.function.variables.getAccumulator(step::rateVariable)] =
      reshape(node.toFloats(rate), {});
  return rate;
}

static Tensor lowerUpdate(Node &node) {
  Tensor old = node.any(0), next = node.like(1, old);
  if (old.size() != 1 || next.size() != 1)
    node.requireShape(next, old.shape(), "a new value");
  node.function.statistics[getSubject(node)] = reshape(next, old.shape());
  return {};
}

void lower::addStepRules(Rules &rules) {
  auto add = [&](StringRef type, Lowering lowering) {
    rules.add({step::domain, type}, 1, lowering);
  };
  add(step::loss, lowerLoss);
  add(step::seed, [](Node &node) {
    return node.floats(0) * readControl(node, control::lossScale, 1);
  });
  add(step::pullBack, lowerPullBack);
  add(step::weightGradient, lowerWeightGradient);
  add(step::rate, lowerRate);
  add(step::clip, [](Node &node) {
    readControl(node, control::clipNorm, node.real("max_norm", 1));
    return Tensor();
  });
  add(step::adamW, lowerOrtAdamW);
  add(step::sgd, lowerOrtSGD);
  add(step::update, lowerUpdate);
  add("Detach",
      [](Node &node) { return node.b.make<DetachOp>(node.floats(0).value()); });
}
