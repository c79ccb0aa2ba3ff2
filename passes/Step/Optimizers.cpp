//===- Optimizers.cpp - Update rules, as formulas -------------------------===//

#include "passes/Step/Optimizers.h"

#include "runtime/format/Controls.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

Optimizer::Optimizer(VariableTable &variables, Tensor apply, float defaultRate,
                     float defaultDecay)
    : variables(variables), b(apply.builder()), apply(apply),
      rate(b.read(variables.getControl(control::learningRate, defaultRate))),
      decay(b.read(variables.getControl(control::weightDecay, defaultDecay))) {}

void Optimizer::update(VariableOp weight, Tensor gradient) {
  commit(weight, step(weight, b.read(weight), gradient));
}

void Optimizer::commit(VariableOp variable, Tensor value) {
  b.write(variable, select(apply, value, b.read(variable)));
}

Tensor Optimizer::advance(VariableOp weight, StringRef moment,
                          function_ref<Tensor(Tensor)> next) {
  VariableOp variable =
      variables.getCompanion(weight, Role::Moment, moment, b.getF32Type());
  Tensor value = next(b.read(variable));
  commit(variable, value);
  return value;
}

namespace {

class SGD : public Optimizer {
public:
  SGD(VariableTable &variables, Tensor apply)
      : Optimizer(variables, apply, /*defaultRate=*/1e-3F, /*defaultDecay=*/0),
        momentum(b.read(variables.getControl(control::momentum, 0))) {}

private:
  Tensor step(VariableOp weight, Tensor old, Tensor gradient) override {
    Tensor g = gradient + decay * old;
    Tensor velocity = advance(weight, "momentum_buffer",
                              [&](Tensor v) { return momentum * v + g; });
    return old - rate * velocity;
  }

  Tensor momentum;
};

class Adam : public Optimizer {
public:
  /// AdamW's decay is `decoupled`: it shrinks the weight, where Adam's adds to
  /// the gradient.
  Adam(VariableTable &variables, Tensor apply, bool decoupled)
      : Optimizer(variables, apply, /*defaultRate=*/1e-3F,
                  /*defaultDecay=*/decoupled ? 1e-2F : 0),
        decoupled(decoupled) {
    VariableOp counter = variables.getCounter(control::updateCount);
    Tensor updates = b.read(counter) + 1.0;
    commit(counter, updates);
    Tensor t = cast(updates, b.getF32Type());
    stepSize = rate / (1.0 - pow(beta1, t));
    correction = 1.0 / sqrt(1.0 - pow(beta2, t));
    shrink = 1.0 - rate * decay;
  }

private:
  Tensor step(VariableOp weight, Tensor old, Tensor gradient) override {
    Tensor g = decoupled ? gradient : gradient + decay * old;
    Tensor mean = advance(weight, "exp_avg",
                          [&](Tensor m) { return m + (g - m) * (1 - beta1); });
    Tensor square = advance(weight, "exp_avg_sq", [&](Tensor v) {
      Tensor kept = v * beta2;
      return kept + g * g * (1 - beta2);
    });
    Tensor change = stepSize * (mean / (sqrt(square) * correction + epsilon));
    return (decoupled ? old * shrink : old) - change;
  }

  static constexpr double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  bool decoupled;
  Tensor stepSize, correction, shrink;
};

class Adagrad : public Optimizer {
public:
  Adagrad(VariableTable &variables, Tensor apply)
      : Optimizer(variables, apply, /*defaultRate=*/1e-2F, /*defaultDecay=*/0) {
  }

private:
  Tensor step(VariableOp weight, Tensor old, Tensor gradient) override {
    Tensor g = gradient + decay * old;
    Tensor squares =
        advance(weight, "sum", [&](Tensor s) { return s + g * g; });
    return old - rate * (g / (sqrt(squares) + epsilon));
  }

  static constexpr double epsilon = 1e-10;
};

} // namespace

std::unique_ptr<Optimizer>
Optimizer::create(StringRef name, VariableTable &variables, Tensor apply) {
  if (name == "sgd")
    return std::make_unique<SGD>(variables, apply);
  if (name == "adam" || name == "adamw")
    return std::make_unique<Adam>(variables, apply, name == "adamw");
  if (name == "adagrad")
    return std::make_unique<Adagrad>(variables, apply);
  return nullptr;
}
