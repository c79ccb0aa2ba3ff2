//===- StepRoles.h - What a training graph does with its state --*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_STEPROLES_H
#define DEMI_PASSES_LOWER_STEPROLES_H

#include "passes/Lower/Roles.h"

namespace demi::lower {

/// Null unless `op` is this node of demi's own domain.
onnx_ir::NodeOp asStepNode(mlir::Operation *op, llvm::StringRef type);

/// A training graph says what it trains, so nothing is guessed as
/// `RoleAnalysis` must.
class StepRoles {
public:
  explicit StepRoles(onnx_ir::GraphOp graph);

  /// Whether the graph is a training step.
  explicit operator bool() const { return hasLoss; }
  /// Nothing for an initializer that is only a constant.
  std::optional<RoleAnalysis::Verdict>
  classify(onnx_ir::InitializerOp initializer) const;

private:
  bool hasLoss = false;
  /// The values that the outputs and the loss are computed from.
  llvm::DenseSet<mlir::Value> forward;
};

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_STEPROLES_H
