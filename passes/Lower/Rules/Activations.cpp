//===- Activations.cpp - Activations, softmax and dropout -----------------===//

#include "passes/Lower/Node.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

// Branches are selects, and not `max` and `min`, so that the gradient at zero
// is that of the left side, as in PyTorch. The side not taken sees a harmless
// value, because its zero gradient times an infinity would be a NaN.

static Tensor leaky(Tensor x, Term slope) {
  return select(x > 0, x, x * slope);
}

static Tensor exponentialLinear(Tensor x, double alpha) {
  Tensor positive = x > 0;
  return select(positive, x, (exp(select(positive, 0, x)) - 1) * alpha);
}

static Tensor softplus(Tensor x) {
  Tensor positive = x > 0;
  return select(positive, x, 0) + log(exp(select(positive, -x, x)) + 1);
}

static Tensor hardSigmoid(Tensor x, double alpha, double beta) {
  Tensor line = x * alpha + beta;
  return select(line <= 0, 0, select(line >= 1, 1, line));
}

static Tensor lowerShrink(Node &node) {
  Tensor x = node.floats(0);
  float bias = node.real("bias", 0), lambda = node.real("lambd", 0.5);
  return select(x < -lambda, x + bias, select(x > lambda, x - bias, 0));
}

static Tensor lowerGelu(Node &node) {
  bool usesTanh = node.choice("approximate", {"none", "tanh"}) == "tanh";
  return node.b.make<GeluOp>(node.floats(0).value(), usesTanh);
}

template <typename Op>
static Tensor lowerSoftmax(Node &node) {
  Tensor x = node.data(0, 1);
  if (node.opset >= 13) {
    int64_t axis = node.axisOf(x, -1);
    return moveAxis(node.b.make<Op>(moveAxis(x, axis, -1).value()), -1, axis);
  }
  // Older opsets join `axis` with all the axes after it.
  int64_t axis = node.axisOf(x, 1);
  Shape rows(x.shape().take_front(axis));
  rows.push_back(product(x.shape().drop_front(axis)));
  return reshape(node.b.make<Op>(reshape(x, rows).value()), x.shape());
}

static Tensor lowerDropout(Node &node) {
  Tensor x = node.floats(0);
  Tensor isTraining =
      node.has(2) ? node.bools(2) : node.fill(0, {}, node.b.getI1Type());
  node.require(isTraining.size() == 1,
               "needs one value as its training mode, not the shape {0}",
               describe(isTraining));
  std::optional<double> knownMode = node.tryKnowSplat(isTraining);
  double ratio = knownMode == 0.0 ? 0 : node.has(1) ? node.knownNumber(1) : 0.5;
  node.require(ratio >= 0 && ratio < 1,
               "has the ratio {0}, which is outside [0, 1)", ratio);
  auto drop = [&](Tensor values) {
    if (ratio == 0)
      return values;
    Tensor dropped = node.b.make<DropoutOp>(
        values.value(), APFloat(static_cast<float>(ratio)), node.position());
    return knownMode ? dropped
                     : select(reshape(isTraining, {}), dropped, values);
  };
  if (node.wants(1)) {
    Tensor kept = notEqual(drop(node.fill(1, x.shape(), x.elementType())), 0);
    node.set(1, node.opset < 10 ? node.toFloats(kept) : kept);
  }
  return drop(x);
}

void demi::lower::addActivationRules(Rules &rules) {
  rules["LeakyRelu"] = [](Node &node) {
    return leaky(node.floats(0), node.real("alpha", 0.01f));
  };
  rules["PRelu"] = [](Node &node) {
    Tensor x = node.numbers(0);
    return leaky(x, node.stretch(node.like(1, x), x.shape(), "a slope"));
  };
  rules["ThresholdedRelu"] = [](Node &node) {
    return select(node.floats(0) > node.real("alpha", 1), node.floats(0), 0);
  };
  rules["Elu"] = [](Node &node) {
    return exponentialLinear(node.floats(0), node.real("alpha", 1));
  };
  rules["Selu"] = [](Node &node) {
    return exponentialLinear(node.floats(0), node.real("alpha", 1.67326324f)) *
           node.real("gamma", 1.05070099f);
  };
  rules["Celu"] = [](Node &node) {
    float alpha = node.real("alpha", 1);
    node.require(alpha > 0, "needs a positive 'alpha', not {0}", alpha);
    return exponentialLinear(node.floats(0) / alpha, 1) * alpha;
  };
  rules["HardSigmoid"] = [](Node &node) {
    return hardSigmoid(node.floats(0), node.real("alpha", 0.2f),
                       node.real("beta", 0.5));
  };
  rules["HardSwish"] = [](Node &node) {
    return node.floats(0) * hardSigmoid(node.floats(0), 1.0 / 6, 0.5);
  };
  rules["Swish"] = [](Node &node) {
    return node.floats(0) * sigmoid(node.floats(0) * node.real("alpha", 1));
  };
  rules["Softplus"] = [](Node &node) { return softplus(node.floats(0)); };
  rules["Mish"] = [](Node &node) {
    return node.floats(0) * tanh(softplus(node.floats(0)));
  };
  rules["Softsign"] = [](Node &node) {
    return node.floats(0) / (abs(node.floats(0)) + 1);
  };
  rules["Shrink"] = lowerShrink;
  rules["Gelu"] = lowerGelu;
  rules["Softmax"] = lowerSoftmax<SoftmaxOp>;
  rules["LogSoftmax"] = lowerSoftmax<LogSoftmaxOp>;
  rules["Dropout"] = lowerDropout;
}
