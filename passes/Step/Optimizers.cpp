//===- Optimizers.cpp - Update rules, as formulas -------------------------===//

#include "passes/Step/Optimizers.h"

#include "runtime/format/Controls.h"

#include <numbers>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

void Optimizer::Setting::commit(VariableOp variable, Tensor value) const {
  TensorBuilder &b = apply.builder();
  b.write(variable, select(apply, value, b.read(variable)));
}

Tensor Optimizer::Setting::countUpdate() const {
  TensorBuilder &b = apply.builder();
  VariableOp counter = variables.getCounter(control::updateCount);
  Tensor count = b.read(counter);
  commit(counter, count + 1.0);
  return cast(count, b.getF32Type());
}

/// The formulas are those of Transformers' schedules with warm-up.
Tensor Optimizer::Setting::followSchedule(Tensor updates) const {
  auto read = [&](StringRef name) {
    return updates.builder().read(variables.getControl(name, 0));
  };
  Tensor warmup = read(control::warmupUpdates);
  Tensor total = read(control::totalUpdates), kind = read(control::schedule);
  auto is = [&](control::Schedule schedule) {
    return equal(kind, llvm::to_underlying(schedule));
  };
  Tensor length = maximum(total - warmup, 1.0);
  Tensor done = minimum((updates - warmup) / length, 1.0);
  Tensor cosine = (unary(UnaryKind::Cos, done * std::numbers::pi) + 1.0) * 0.5;
  Tensor share = select(is(control::Schedule::Cosine), cosine, 1.0);
  Tensor linear = 1.0 - done;
  share = select(is(control::Schedule::Linear), linear, share);
  Tensor rising = updates / maximum(warmup, 1.0);
  return select(updates < warmup, rising, share);
}

Optimizer::Optimizer(const Setting &setting, float defaultRate,
                     float defaultDecay)
    : setting(setting), variables(setting.variables),
      b(setting.apply.builder()), updates(setting.countUpdate()) {
  rate = b.read(variables.getControl(control::learningRate, defaultRate));
  rate = rate * setting.followSchedule(updates);
  decay = b.read(variables.getControl(control::weightDecay, defaultDecay));
}

void Optimizer::update(VariableOp weight, Tensor gradient) {
  setting.commit(weight, step(weight, b.read(weight), gradient));
}

Tensor Optimizer::advance(VariableOp weight, StringRef moment,
                          function_ref<Tensor(Tensor)> next) {
  VariableOp variable = setting.recipe.getMoment(weight, moment);
  Tensor value = next(b.read(variable));
  setting.commit(variable, value);
  return value;
}

namespace {

class SGD : public Optimizer {
public:
  explicit SGD(const Setting &setting)
      : Optimizer(setting, /*defaultRate=*/1e-3F, /*defaultDecay=*/0),
        momentum(b.read(variables.getControl(control::momentum, 0))) {}

private:
  Tensor step(VariableOp weight, Tensor old, Tensor gradient) override {
    Tensor g = penalize(gradient, weight, old);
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
  Adam(const Setting &setting, bool decoupled)
      : Optimizer(setting, /*defaultRate=*/1e-3F,
                  /*defaultDecay=*/decoupled ? 1e-2F : 0),
        decoupled(decoupled) {
    Tensor t = updates + 1.0;
    stepSize = rate / (1.0 - pow(beta1, t));
    correction = 1.0 / sqrt(1.0 - pow(beta2, t));
    shrink = 1.0 - rate * decay;
  }

private:
  Tensor step(VariableOp weight, Tensor old, Tensor gradient) override {
    Tensor g = decoupled ? gradient : penalize(gradient, weight, old);
    Tensor mean = advance(weight, "exp_avg",
                          [&](Tensor m) { return m + (g - m) * (1 - beta1); });
    Tensor square = advance(weight, "exp_avg_sq", [&](Tensor v) {
      Tensor kept = v * beta2;
      return kept + g * g * (1 - beta2);
    });
    Tensor change = stepSize * (mean / (sqrt(square) * correction + epsilon));
    return (decoupled && decays(weight) ? old * shrink : old) - change;
  }

  static constexpr double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  bool decoupled;
  Tensor stepSize, correction, shrink;
};

class Adagrad : public Optimizer {
public:
  explicit Adagrad(const Setting &setting)
      : Optimizer(setting, /*defaultRate=*/1e-2F, /*defaultDecay=*/0) {}

private:
  Tensor step(VariableOp weight, Tensor old, Tensor gradient) override {
    Tensor g = penalize(gradient, weight, old);
    Tensor squares =
        advance(weight, "sum", [&](Tensor s) { return s + g * g; });
    return old - rate * (g / (sqrt(squares) + epsilon));
  }

  static constexpr double epsilon = 1e-10;
};

} // namespace

std::unique_ptr<Optimizer> Optimizer::create(StringRef name,
                                             const Setting &setting) {
  if (name == "sgd")
    return std::make_unique<SGD>(setting);
  if (name == "adam" || name == "adamw")
    return std::make_unique<Adam>(setting, name == "adamw");
  if (name == "adagrad")
    return std::make_unique<Adagrad>(setting);
  return nullptr;
}
