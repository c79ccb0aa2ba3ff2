//===- OnnxKinds.h - The onnx dialect, for the analysis ---------*- C++ -*-===//

#ifndef DEMI_PASSES_PRECISION_ONNXKINDS_H
#define DEMI_PASSES_PRECISION_ONNXKINDS_H

#include "dialects/onnx/Values.h"
#include "passes/Precision/Safety.h"

namespace demi {

OpKind getOnnxKind(onnx_ir::NodeOp node);

/// Whether the node is work for Tensor Cores.
inline bool isOnnxProduct(onnx_ir::NodeOp node) {
  return getOnnxKind(node) == OpKind::Product;
}

/// The terms of each sum of a matrix product, by whichever operand tells.
std::optional<int64_t> getInnerSize(onnx_ir::NodeOp product);

/// Adds a graph, with its subgraphs.
void addGraph(SafetyAnalysis &analysis, onnx_ir::GraphOp graph);

} // namespace demi

#endif // DEMI_PASSES_PRECISION_ONNXKINDS_H
