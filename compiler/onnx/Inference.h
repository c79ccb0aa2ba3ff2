//===- Inference.h - What ONNX's schemas say of a graph ---------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_INFERENCE_H
#define DEMI_COMPILER_ONNX_INFERENCE_H

#include "compiler/onnx/Origins.h"
#include "dialects/onnx/Ops.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

struct InferenceOptions {
  /// Whether the result of an op without a schema may be taken for FP32.
  llvm::function_ref<bool(mlir::OpResult)> isFloat = nullptr;
  /// Gives an input's symbolic first axis the size 1, and any other 128.
  bool useNominalSizes = false;
};

/// Sets `onnx.types`. What the model declares counts unless inference
/// contradicts it. A node that inference cannot handle loses only its shapes.
void inferTypes(mlir::ModuleOp module, const Origins &origins,
                const InferenceOptions &options = {});

/// Sets `onnx.narrows` or `onnx.no_half_form` on each node with FP32 values,
/// but for constants and the ops that a policy has described.
void annotateHalfForms(mlir::ModuleOp module, mlir::Type half);

/// The first opset, from the graph's own, in which the node has a half form.
std::optional<int64_t> findOpsetWithHalfForm(onnx_ir::NodeOp node,
                                             mlir::Type half);

/// Whether the node, which a function may have brought, needs another opset
/// than its graph's to mean what it does.
bool needsOwnOpset(onnx_ir::NodeOp node);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_INFERENCE_H
