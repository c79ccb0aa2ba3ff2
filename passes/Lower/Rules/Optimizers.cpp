//===- Optimizers.cpp - The optimizers of ONNX's training domain ----------===//

#include "passes/Lower/Rules/Derivatives.h"
#include "runtime/format/Controls.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

/// Gives the new weight, and replaces each state with its new value.
using Update =
    function_ref<Tensor(Tensor x, Tensor g, MutableArrayRef<Tensor> states)>;

static Tensor readRate(Node &node) {
  return node.asScalar(node.floats(0), "learning rate");
}
static Tensor readStep(Node &node) {
  return node.toFloats(node.asScalar(node.integers(1), "update count"));
}

/// The inputs are the rate, the step, all weights, all gradients, and each kind
/// of state in turn. The outputs are the same from the weights on, less the
/// gradients.
static Tensor updateEach(Node &node, size_t numStates, Update update) {
  size_t count = (node.numInputs() - 2) / (numStates + 2);
  node.require(node.numInputs() == 2 + count * (numStates + 2),
               "needs {0} inputs for each weight after its first 2, and has "
               "{1} in all",
               numStates + 2, node.numInputs());
  float decay = node.real("norm_coefficient", 0);
  for (size_t i : llvm::seq(count)) {
    Tensor x = node.floats(2 + i);
    auto read = [&](size_t group, StringRef what) {
      return node.stretch(node.floats(2 + group * count + i), x.shape(), what);
    };
    Tensor g = read(1, "a gradient");
    SmallVector<Tensor, 2> states;
    for (size_t kind : llvm::seq(numStates))
      states.push_back(read(2 + kind, "a state"));
    node.set(i, update(x, decay == 0 ? g : g + x * decay, states));
    for (auto [kind, state] : llvm::enumerate(states))
      node.set((1 + kind) * count + i, state);
  }
  return {};
}

static Tensor lowerMomentum(Node &node) {
  Tensor rate = readRate(node);
  Tensor beta = select(readStep(node) > 0, node.real("beta", 1), 1);
  float alpha = node.real("alpha", 0);
  bool isNesterov = node.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return updateEach(node, 1, [&](Tensor x, Tensor g, auto states) {
    Tensor v = states[0] = states[0] * alpha + g * beta;
    return x - rate * (isNesterov ? g + v * alpha : v);
  });
}

static Tensor lowerAdagrad(Node &node) {
  Tensor rate = readRate(node);
  rate = rate / (readStep(node) * node.real("decay_factor", 0) + 1);
  return updateEach(node, 1, [&](Tensor x, Tensor g, auto states) {
    Tensor h = states[0] = states[0] + g * g;
    return x - rate * g / (sqrt(h) + node.real("epsilon", 1e-6f));
  });
}

/// 1 - base^step. The subtraction would cancel for a base near 1, and this form
/// with `tanh` does not.
static Tensor correction(float base, Tensor step) {
  if (base <= 0)
    return 1 - pow(base, step);
  Tensor t = tanh(step * (std::log(static_cast<double>(base)) / -2));
  return t * 2 / (t + 1);
}

static Tensor lowerAdam(Node &node) {
  float alpha = node.real("alpha", 0.9f), beta = node.real("beta", 0.999f);
  Tensor rate = readRate(node), step = readStep(node);
  rate = select(step > 0,
                rate * sqrt(correction(beta, step)) / correction(alpha, step),
                rate);
  return updateEach(node, 2, [&](Tensor x, Tensor g, auto states) {
    Tensor v = states[0] = states[0] * alpha + g * (1 - alpha);
    Tensor h = states[1] = states[1] * beta + g * g * (1 - beta);
    return (x - rate * v / (sqrt(h) + node.real("epsilon", 1e-6f))) *
           (1 - node.real("norm_coefficient_post", 0));
  });
}

/// Mode 0 is PyTorch's rule. Mode 1 leaves epsilon uncorrected, and decays the
/// weight after its update. The last output is the new count of updates.
Tensor demi::lower::lowerOrtAdamW(Node &node) {
  float alpha = node.real("alpha", 0.9f), beta = node.real("beta", 0.999f);
  int64_t mode = node.integer("adam_mode", 0);
  node.require(mode == 0 || mode == 1, "has the unknown 'adam_mode' {0}", mode);
  Tensor rate = readRate(node), step = readStep(node) + 1;
  Tensor decay = node.b.read(node.function.variables.getControl(
      control::weightDecay, node.real("weight_decay", 0.01f)));
  Tensor shrink = 1 - rate * decay;
  Tensor epsilon = node.b.scalar(node.real("epsilon", 1e-8f));
  if (node.flag("correct_bias", true)) {
    Tensor root = sqrt(correction(beta, step));
    rate = rate * root / correction(alpha, step);
    if (mode == 0)
      epsilon = epsilon * root;
  }
  node.set(node.numOutputs() - 1, node.integers(1) + 1);
  return updateEach(node, 2, [&](Tensor x, Tensor g, auto states) {
    Tensor v = states[0] = states[0] * alpha + g * (1 - alpha);
    Tensor h = states[1] = states[1] * beta + g * g * (1 - beta);
    Tensor change = rate * v / (sqrt(h) + epsilon);
    return mode == 0 ? x * shrink - change : (x - change) * shrink;
  });
}

Tensor demi::lower::lowerOrtSGD(Node &node) {
  Tensor rate = readRate(node);
  return updateEach(node, 0,
                    [&](Tensor x, Tensor g, auto) { return x - rate * g; });
}

void demi::lower::addOptimizerRules(Rules &rules) {
  rules.add({trainingDomain, "Momentum"}, 1, lowerMomentum);
  rules.add({trainingDomain, "Adagrad"}, 1, lowerAdagrad);
  rules.add({trainingDomain, "Adam"}, 1, lowerAdam);
}
