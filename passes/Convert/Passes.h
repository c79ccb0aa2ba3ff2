//===- Passes.h - The passes that convert an ONNX graph ---------*- C++ -*-===//

#ifndef DEMI_PASSES_CONVERT_PASSES_H
#define DEMI_PASSES_CONVERT_PASSES_H

#include "dialects/onnx/Ops.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace demi {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Convert/Passes.h.inc"

/// The last opset whose changes `onnx-raise-opset` knows.
inline constexpr int64_t newestOpset = 25;

/// A node that a later opset cannot spell.
struct OpsetObstacle {
  onnx_ir::NodeOp node;
  /// Worded to follow the node's name.
  llvm::StringRef reason;
};

/// What would make `onnx-raise-opset` fail.
std::optional<OpsetObstacle> findOpsetObstacle(onnx_ir::GraphOp graph,
                                               int64_t opset);

} // namespace demi

#endif // DEMI_PASSES_CONVERT_PASSES_H
