//===- OrtGraphs.h - The parts of ONNX Runtime's artifacts ------*- C++ -*-===//

#ifndef DEMI_COMPILER_TRAINING_ORTGRAPHS_H
#define DEMI_COMPILER_TRAINING_ORTGRAPHS_H

#include "compiler/training/OrtCheckpoint.h"
#include "compiler/training/Wiring.h"

namespace demi {

inline constexpr llvm::StringLiteral ortDomain = "com.microsoft";

/// Starts the backward graph of `loss` from the loss scale, names its nodes
/// after their forward nodes, and restates the gradient ops as `PullBack`s.
void adoptBackward(onnx::GraphProto &graph, const std::string &loss);

struct TrainedWeight {
  const onnx::TensorProto *tensor;
  /// The value that has its gradient, as the optimizer gets it.
  std::string gradient;
};

/// Adds to `graph` what the optimizer model does, with the checkpoint's state.
void appendOptimizer(onnx::GraphProto &graph, const onnx::GraphProto &optimizer,
                     llvm::ArrayRef<TrainedWeight> weights,
                     OrtCheckpoint &checkpoint);

} // namespace demi

#endif // DEMI_COMPILER_TRAINING_ORTGRAPHS_H
