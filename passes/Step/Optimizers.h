//===- Optimizers.h - Update rules, as formulas -----------------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_OPTIMIZERS_H
#define DEMI_PASSES_STEP_OPTIMIZERS_H

#include "dialects/demi/Tensor.h"
#include "dialects/demi/VariableTable.h"

#include <functional>
#include <memory>

namespace demi {

/// How a step updates its weights, which may be shards of many.
struct UpdateRecipe {
  llvm::StringRef optimizer;
  bool dynamicScale = false;
  std::function<bool(ir::VariableOp weight)> decays = {};
  std::function<ir::VariableOp(ir::VariableOp weight, llvm::StringRef name)>
      getMoment = {};
};

/// Biases and the gains of norms are the weights of rank 0 and 1.
inline bool isDecayed(ir::VariableOp weight, bool decaysVectors) {
  return decaysVectors || weight.getType().getRank() > 1;
}

inline ir::VariableOp getMoment(ir::VariableTable &variables,
                                ir::VariableOp weight, llvm::StringRef name) {
  return variables.getCompanion(weight, ir::Role::Moment, name,
                                mlir::Float32Type::get(weight.getContext()));
}

/// An update rule with PyTorch's formula and defaults, within one function.
class Optimizer {
public:
  struct Setting {
    ir::VariableTable &variables;
    /// An update takes effect only where this scalar is true.
    ir::Tensor apply;
    const UpdateRecipe &recipe;

    /// Writes `variable` unless the step is skipped. This is a `select`,
    /// because multiplying by zero would keep a NaN.
    void commit(ir::VariableOp variable, ir::Tensor value) const;
    /// Counts this update, and returns how many came before it, in FP32.
    ir::Tensor countUpdate() const;
    /// The share of the full rate that an update gets after `updates` others.
    ir::Tensor followSchedule(ir::Tensor updates) const;
  };

  /// Null if no rule has that name.
  static std::unique_ptr<Optimizer> create(llvm::StringRef name,
                                           const Setting &setting);
  virtual ~Optimizer() = default;

  /// Writes `weight` and its moments. `gradient` is unscaled.
  void update(ir::VariableOp weight, ir::Tensor gradient);

  /// This update's, on the schedule.
  ir::Tensor getRate() const { return rate; }

protected:
  Optimizer(const Setting &setting, float defaultRate, float defaultDecay);

  /// The new value of `weight`, which was `old`.
  virtual ir::Tensor step(ir::VariableOp weight, ir::Tensor old,
                          ir::Tensor gradient) = 0;
  /// Commits and returns `next` of a moment of `weight`.
  ir::Tensor advance(ir::VariableOp weight, llvm::StringRef moment,
                     llvm::function_ref<ir::Tensor(ir::Tensor)> next);
  bool decays(ir::VariableOp weight) const {
    return setting.recipe.decays(weight);
  }
  /// `gradient` with that of the decay's penalty on `weight`.
  ir::Tensor penalize(ir::Tensor gradient, ir::VariableOp weight,
                      ir::Tensor old) const {
    return decays(weight) ? gradient + decay * old : gradient;
  }

  Setting setting;
  ir::VariableTable &variables;
  ir::TensorBuilder &b;
  /// `updates` counts those before this one, in FP32.
  ir::Tensor updates, rate, decay;
};

} // namespace demi

#endif // DEMI_PASSES_STEP_OPTIMIZERS_H
