//===- Roles.h - Which initializers are trained -----------------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_ROLES_H
#define DEMI_PASSES_LOWER_ROLES_H

#include "dialects/demi/Ops.h"
#include "dialects/onnx/Ops.h"

namespace demi::lower {

/// Whether a name is of the kind that PyTorch's exporters make up.
bool isExportersName(llvm::StringRef name);

/// The role that demi's tracer of PyTorch modules gave an initializer. It holds
/// whatever a graph does with it, since several graphs share one state.
std::optional<ir::Role> findTracedRole(onnx_ir::InitializerOp initializer);

/// An ONNX file does not say what was a parameter, so this goes by exporters'
/// tags, by an initializer's uses and by its values. The user's own selection
/// comes before all of those.
class RoleAnalysis {
public:
  struct Verdict {
    ir::Role role = ir::Role::Parameter;
    /// Why it is not trained.
    llvm::StringRef reason;
  };

  explicit RoleAnalysis(onnx_ir::GraphOp graph);

  /// `values` are the initializer's, in FP32.
  Verdict classify(onnx_ir::InitializerOp initializer,
                   mlir::ElementsAttr values) const;

  /// Whether a gradient reaches it, and no batch norm updates it.
  bool canTrain(onnx_ir::InitializerOp initializer) const;

  /// Whether only its rank of 0 keeps it from being trained.
  bool mayBeScalarWeight(onnx_ir::InitializerOp initializer) const;

  /// Exporters also make initializers of what they fold: transposed weights,
  /// but scales and masks too.
  bool isExportersOwn(onnx_ir::InitializerOp initializer) const;

  /// Whether the exporter said what some initializers are, as dynamo does.
  bool isTagged() const { return hasTags; }

  /// Whether an exporter seems to have made one initializer of several whose
  /// values were equal, as fresh biases and gains are.
  bool looksMerged(onnx_ir::InitializerOp initializer,
                   mlir::ElementsAttr values) const;

private:
  /// How a value reaches the outputs. Each implies more than the one before.
  enum class Reach { Never, WithoutGradient, AsFixedAngle, WithGradient };

  void findDataFlow(mlir::Operation *op);
  void findReach(mlir::Operation *op);

  /// The values that are computed from those of float inputs.
  llvm::DenseSet<mlir::Value> fromFloatData;
  llvm::DenseMap<mlir::Value, Reach> reach;
  bool hasTags = false, hasUntagged = false;
};

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_ROLES_H
