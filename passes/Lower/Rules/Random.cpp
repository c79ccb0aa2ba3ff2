//===- Random.cpp - Dropout and random numbers ----------------------------===//

#include "passes/Lower/Rules.h"
#include "runtime/format/Controls.h"

#include <numbers>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

/// Numbers in [0, 1), which are new in each step.
static Tensor drawUniform(Node &node, ArrayRef<int64_t> shape) {
  checkShape(shape);
  VariableOp counter =
      node.function.variables.getCounter(demi::control::randomCounter);
  return node.b.make<RandomOp>(
      RankedTensorType::get(shape, node.b.getF32Type()),
      node.b.read(counter).value(), node.stream());
}

static Tensor dropOut(Node &node, Tensor x, double ratio) {
  node.require(ratio >= 0 && ratio < 1,
               "has the ratio {0}, which is outside [0, 1)", ratio);
  if (ratio == 0)
    return x;
  return node.b.make<DropoutOp>(x.value(), APFloat(static_cast<float>(ratio)),
                                node.stream());
}

static Tensor dropOutByData(Node &node, Tensor x, Tensor ratio) {
  // Evaluation removes `dropout` ops, and only then does this one leave a 1.
  Tensor isOn = notEqual(dropOut(node, node.b.scalar(1), 0.5), 1);
  ratio = select(isOn, ratio, 0);
  return x * select(drawUniform(node, x.shape()) >= ratio, 1 / (1 - ratio), 0);
}

static Tensor lowerDropout(Node &node) {
  Tensor x = node.floats(0);
  Tensor isTraining = node.has(2)
                          ? node.asScalar(node.bools(2), "training mode")
                          : node.fill(0, {}, node.b.getI1Type());
  std::optional<double> knownMode = node.tryKnowSplat(isTraining);
  auto drop = [&](Tensor values) {
    if (knownMode == 0.0)
      return values;
    Tensor ratio = node.has(1) ? node.asScalar(node.floats(1), "ratio")
                               : node.b.scalar(0.5);
    std::optional<double> knownRatio = node.tryKnowSplat(ratio);
    Tensor dropped = knownRatio ? dropOut(node, values, *knownRatio)
                                : dropOutByData(node, values, ratio);
    return knownMode ? dropped : select(isTraining, dropped, values);
  };
  if (node.wants(1)) {
    Tensor kept = notEqual(drop(node.fill(1, x.shape(), x.elementType())), 0);
    node.set(1, node.opset < 10 ? node.toFloats(kept) : kept);
  }
  return drop(x);
}

/// The shape of the input, for the ops that have one.
static Shape readShape(Node &node) {
  return node.has(0) ? Shape(node.any(0).shape())
                     : node.list("shape").value_or(Shape());
}

static Tensor lowerUniform(Node &node) {
  float low = node.real("low", 0), high = node.real("high", 1);
  Tensor unit = drawUniform(node, readShape(node));
  return low == 0 && high == 1 ? unit : unit * (high - low) + low;
}

/// The Box-Muller transform.
static Tensor lowerNormal(Node &node) {
  Shape shape = readShape(node);
  checkShape(shape);
  Tensor pairs = drawUniform(node, {2, product(shape)});
  Tensor radius = sqrt(log(1 - slice(pairs, 0, 0, 1)) * -2);
  Tensor angle = slice(pairs, 0, 1, 1) * (2 * std::numbers::pi);
  Tensor unit = reshape(radius * unary(UnaryKind::Cos, angle), shape);
  return unit * node.real("scale", 1) + node.real("mean", 0);
}

static Tensor lowerBernoulli(Node &node) {
  Tensor chances = node.floats(0);
  return cast(drawUniform(node, chances.shape()) < chances,
              node.computeType("dtype", chances.elementType()));
}

void demi::lower::addRandomRules(Rules &rules) {
  StringRef alwaysOn = "Draws in evaluation too, unless it is [stochastic "
                       "depth](models.md#stochastic-depth).";
  rules.add("Dropout", 22, lowerDropout);
  rules.add("Bernoulli", 22, lowerBernoulli, alwaysOn);
  rules.add("RandomNormal", 22, lowerNormal, alwaysOn);
  rules.add("RandomNormalLike", 22, lowerNormal, alwaysOn);
  rules.add("RandomUniform", 22, lowerUniform, alwaysOn);
  rules.add("RandomUniformLike", 22, lowerUniform, alwaysOn);
}
