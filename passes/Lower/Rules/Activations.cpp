//===- Activations.cpp - Activations and softmax --------------------------===//

#include "passes/Lower/Rules.h"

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
static Tensor composite(Tensor rows) {
  return rows.builder().make<Op>(rows.value());
}

static Tensor hardmax(Tensor rows) {
  int64_t axis = rows.rank() - 1;
  Tensor first = findFirst(isExtreme(ReduceKind::Max, rows, axis), axis);
  return select(equal(countAlong(rows, axis), first), 1, 0);
}

/// `function` works along the last axis.
template <Tensor (*function)(Tensor)>
static Tensor lowerAlongAxis(Node &node) {
  Tensor x = node.data(0, 1);
  if (node.opset >= 13) {
    int64_t axis = node.axisOf(x, -1);
    return moveAxis(function(moveAxis(x, axis, -1)), -1, axis);
  }
  // Older opsets join `axis` with all the axes after it.
  int64_t axis = node.axisOf(x, 1);
  Shape rows(x.shape().take_front(axis));
  rows.push_back(product(x.shape().drop_front(axis)));
  return reshape(function(reshape(x, rows)), x.shape());
}

void demi::lower::addActivationRules(Rules &rules) {
  rules.add("LeakyRelu", 16, [](Node &node) {
    return leaky(node.floats(0), node.real("alpha", 0.01f));
  });
  rules.add("PRelu", 16, [](Node &node) {
    Tensor x = node.numbers(0);
    return leaky(x, node.stretch(node.like(1, x), x.shape(), "a slope"));
  });
  rules.add("ThresholdedRelu", 22, [](Node &node) {
    return select(node.floats(0) > node.real("alpha", 1), node.floats(0), 0);
  });
  rules.add("Elu", 22, [](Node &node) {
    return exponentialLinear(node.floats(0), node.real("alpha", 1));
  });
  rules.add("Selu", 22, [](Node &node) {
    return exponentialLinear(node.floats(0), node.real("alpha", 1.67326324f)) *
           node.real("gamma", 1.05070099f);
  });
  rules.add("Celu", 12, [](Node &node) {
    float alpha = node.real("alpha", 1);
    node.require(alpha > 0, "needs a positive 'alpha', not {0}", alpha);
    return exponentialLinear(node.floats(0) / alpha, 1) * alpha;
  });
  rules.add("HardSigmoid", 22, [](Node &node) {
    return hardSigmoid(node.floats(0), node.real("alpha", 0.2f),
                       node.real("beta", 0.5));
  });
  rules.add("HardSwish", 22, [](Node &node) {
    return node.floats(0) * hardSigmoid(node.floats(0), 1.0 / 6, 0.5);
  });
  rules.add("Swish", 24, [](Node &node) {
    return node.floats(0) * sigmoid(node.floats(0) * node.real("alpha", 1));
  });
  rules.add("Softplus", 22,
            [](Node &node) { return softplus(node.floats(0)); });
  rules.add("Mish", 22, [](Node &node) {
    return node.floats(0) * tanh(softplus(node.floats(0)));
  });
  rules.add("Softsign", 22, [](Node &node) {
    return node.floats(0) / (abs(node.floats(0)) + 1);
  });
  rules.add("Shrink", 9, lowerShrink);
  rules.add("Gelu", 20, lowerGelu);
  rules.add("Softmax", 13, lowerAlongAxis<composite<SoftmaxOp>>);
  rules.add("LogSoftmax", 13, lowerAlongAxis<composite<LogSoftmaxOp>>);
  rules.add("Hardmax", 13, lowerAlongAxis<hardmax>);
}
