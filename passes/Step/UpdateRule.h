//===- UpdateRule.h - A training graph's own optimizer ----------*- C++ -*-===//
//
// An update rule is a function of reads and writes; see passes/TrainingStep.h.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_STEP_UPDATERULE_H
#define DEMI_PASSES_STEP_UPDATERULE_H

#include "passes/Step/Accumulation.h"
#include "passes/Step/Optimizers.h"

namespace demi {

/// Moves the writes of a `train` entry to a new function, but for those that
/// need the batch and no gradient. What the others need of the batch is carried
/// over in accumulators.
void outlineUpdateRule(mlir::func::FuncOp step, ir::VariableTable &variables);

/// Null if `step` has none.
mlir::func::FuncOp findUpdateRule(mlir::func::FuncOp step);

/// Builds `rule` into a step, and returns its rate, or a NaN if it has none. It
/// takes the carried values out of `found`, whose gradients are unscaled.
ir::Tensor inlineUpdateRule(mlir::func::FuncOp rule, Findings &found,
                            const Optimizer::Setting &setting);

/// Erases the rules, and the state and the placeholders that only they used.
/// Unless they were `inlined`, their settings go too.
void eraseUpdateRules(mlir::ModuleOp module, bool inlined);

} // namespace demi

#endif // DEMI_PASSES_STEP_UPDATERULE_H
