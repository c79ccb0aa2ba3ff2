//===- Blame.h - Tracing an output's error to nodes -------------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_BLAME_H
#define DEMI_COMPILER_CALIBRATE_BLAME_H

#include "compiler/calibrate/ProbedModel.h"

namespace demi::calibration {

/// Half nodes that must go to FP32 together for some rounding to end: widening
/// a node gains nothing while the next one narrows its result again.
struct Suspect {
  llvm::SmallVector<onnx_ir::NodeOp, 2> nodes;
  /// Its share of the squared error.
  double share = 0;
  /// What widening it costs, by `estimateWork`.
  double work = 0;
  /// The output that it harms most.
  onnx_ir::OutputOp output = {};
};

/// An output that is over the tolerance.
struct Failure {
  onnx_ir::OutputOp output;
  bool hasNewNonFinite = false;
  /// Whether inf and NaN are put down to the last rounding before them alone.
  bool blamesNearest = false;
};

/// Whether the node is half, and no policy insists on that.
bool canWiden(onnx_ir::NodeOp node);

/// About how many FLOPs the node's time in `reference` is worth.
double estimateWork(onnx_ir::NodeOp node, const Run &reference);

/// The causes of the failures in `run`, from the one that buys most accuracy
/// for its work. The shares of causes that cannot be widened are left out.
std::vector<Suspect> findSuspects(onnx_ir::GraphOp graph, const Run &reference,
                                  const Run &run,
                                  llvm::ArrayRef<Failure> failures);

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_BLAME_H
