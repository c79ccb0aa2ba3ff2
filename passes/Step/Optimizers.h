//===- Optimizers.h - Update rules, as formulas -----------------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_OPTIMIZERS_H
#define DEMI_PASSES_STEP_OPTIMIZERS_H

#include "dialects/demi/Tensor.h"
#include "dialects/demi/VariableTable.h"

#include <memory>

namespace demi {

/// An update rule with PyTorch's formula and defaults, within one function.
class Optimizer {
public:
  /// Null if no rule has that name. An update takes effect only where the
  /// scalar `apply` is true.
  static std::unique_ptr<Optimizer>
  create(llvm::StringRef name, ir::VariableTable &variables, ir::Tensor apply);
  virtual ~Optimizer() = default;

  /// Writes `weight` and its moments. `gradient` is unscaled.
  void update(ir::VariableOp weight, ir::Tensor gradient);
  /// Writes `variable` unless the step is skipped. This is a `select`, because
  /// multiplying by zero would keep a NaN.
  void commit(ir::VariableOp variable, ir::Tensor value);

  ir::Tensor getRate() const { return rate; }

protected:
  Optimizer(ir::VariableTable &variables, ir::Tensor apply, float defaultRate,
            float defaultDecay);

  /// The new value of `weight`, which was `old`.
  virtual ir::Tensor step(ir::VariableOp weight, ir::Tensor old,
                          ir::Tensor gradient) = 0;
  /// Commits and returns `next` of a moment of `weight`.
  ir::Tensor advance(ir::VariableOp weight, llvm::StringRef moment,
                     llvm::function_ref<ir::Tensor(ir::Tensor)> next);

  ir::VariableTable &variables;
  ir::TensorBuilder &b;
  ir::Tensor apply, rate, decay;
};

} // namespace demi

#endif // DEMI_PASSES_STEP_OPTIMIZERS_H
