//===- ProbedModel.h - Running any plan with FP32 kernels -------*- C++ -*-===//
//
// ONNX Runtime's CPU provider computes half nodes in FP32 and drops the casts
// between them, so a converted model shows too little error there. We run the
// FP32 model instead, with a probe on each FP32 result and on each operand that
// a half form would narrow. A plan is then only the set of probes that round,
// and one session serves every plan.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_CALIBRATE_PROBEDMODEL_H
#define DEMI_COMPILER_CALIBRATE_PROBEDMODEL_H

#include "compiler/calibrate/Batches.h"
#include "compiler/calibrate/Deviation.h"
#include "compiler/calibrate/Reading.h"
#include "compiler/calibrate/RunnableModel.h"
#include "dialects/onnx/Ops.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/PointerUnion.h"

namespace demi::calibration {

/// A result, or one use of a value.
using Site = llvm::PointerUnion<mlir::Value, mlir::OpOperand *>;

/// What one pass over the samples found.
struct Run {
  struct Probe : Reading {
    bool rounds = false;
    /// Of the last tensor.
    llvm::SmallVector<int64_t, 4> shape;
  };

  /// Null if the site has no probe, or if nothing passed it.
  const Probe *operator[](Site site) const;

  const llvm::DenseMap<Site, size_t> *sites = nullptr;
  std::vector<Probe> probes;
  /// For each output of the model. Empty for the FP32 run.
  std::vector<Deviation> deviations;
};

class ProbedModel {
public:
  /// Runs the model in FP32. All arguments must outlive this object, and the
  /// module must change in its annotations only.
  ProbedModel(mlir::ModuleOp module, const Origins &origins,
              const Batches &batches, HalfFormat format);

  const Run &getReference() const { return reference; }
  /// Runs the model as the module is now planned.
  Run measure();

private:
  void insertProbes(mlir::Operation *op, const mlir::IRMapping &copies);
  Run startRun() const;
  /// With no `run`, the probes only copy.
  std::vector<Output> runBatch(int64_t index, Run *run);

  const Batches &batches;
  HalfFormat format;
  llvm::DenseMap<Site, size_t> sites;
  llvm::BitVector isResult;
  RunnableModel runnable;
  Feeds weights;
  std::optional<Session> session;
  Run reference;
  /// The FP32 outputs of as many batches as we can afford to keep.
  std::vector<std::vector<Output>> expected;
};

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_PROBEDMODEL_H
