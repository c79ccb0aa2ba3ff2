//===- Search.h - Widening nodes until the error is small -------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_SEARCH_H
#define DEMI_COMPILER_CALIBRATE_SEARCH_H

#include "compiler/calibrate/ProbedModel.h"

namespace demi::calibration {

struct Outcome {
  /// For each output, under the first plan and under the chosen one.
  std::vector<Deviation> first, last;
  /// The plans that were measured, and the nodes that are pinned.
  int64_t runs = 0, widened = 0;
};

/// The outputs that the graph lists, in order.
std::vector<onnx_ir::OutputOp> getListedOutputs(onnx_ir::GraphOp graph);

/// Pins nodes of `graph` to FP32 until each output is within `tolerance`, and
/// leaves it planned. Where the policy's pins rule that out, it pins only as
/// many nodes as help.
Outcome widenUntilWithin(double tolerance, onnx_ir::GraphOp graph,
                         ProbedModel &model, llvm::function_ref<void()> plan);

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_SEARCH_H
