//===- Rewrites.cpp - What helps fusion -----------------------------------===//

#include "passes/Fusion/Rewrites.h"

#include "dialects/demi/Annotations.h"
#include "dialects/demi/Tensor.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi::ir;

static Value stripPlannedCasts(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  return cast && cast.getPlanned() ? stripPlannedCasts(cast.getInput()) : value;
}

/// A ReLU's gradient looks at the sign of its result. Behind a batch norm,
/// whose own gradient reads that norm's input, it is cheaper to normalize
/// again, where there is arithmetic to spare.
static void gateOnNormalizedValues(func::FuncOp function) {
  for (auto gate : function.getOps<CompareOp>()) {
    auto relu = stripPlannedCasts(gate.getLhs()).getDefiningOp<UnaryOp>();
    if (!relu || relu.getKind() != UnaryKind::Relu ||
        !gate->hasAttr(attr::backward) ||
        gate.getPredicate() != Predicate::Le ||
        getSplatValue(gate.getRhs()) != 0.0)
      continue;
    Value normalized = stripPlannedCasts(relu.getInput());
    if (normalized.getDefiningOp<BatchNormOp>())
      gate->setOperands(
          {normalized, TensorBuilder(gate).splat(0, typeOf(normalized))});
  }
}

/// Moves to the front each scalar that waits for no library call, such as the
/// count of labels, and each number for a row that needs no row of floats, such
/// as whether its label counts. They would otherwise share a kernel with the
/// sum of the losses, and so keep their gradient out of the kernel that
/// computes them.
static void hoistEarlyScalars(Block &body) {
  llvm::SetVector<Operation *> early;
  auto isEarly = [&](Value value) {
    return !value.getDefiningOp() || early.contains(value.getDefiningOp());
  };
  DenseSet<Value> fromRows;
  auto needsRows = [&](Value value) {
    return sizeOf(value) > 1 && (fromRows.contains(value) ||
                                 (isFloat(value) && shapeOf(value).back() > 1));
  };
  for (Operation &op : body.without_terminator()) {
    if (op.hasTrait<LibraryCall>() || op.getNumResults() != 1 ||
        !llvm::all_of(op.getOperands(), isEarly))
      continue;
    early.insert(&op);
    if (llvm::any_of(op.getOperands(), needsRows))
      fromRows.insert(op.getResult(0));
  }

  DenseSet<Operation *> hoisted;
  for (Operation *op : llvm::reverse(early)) {
    Value value = op->getResult(0);
    bool isSmall =
        sizeOf(value) == 1 || (shapeOf(value).back() == 1 && !needsRows(value));
    if (!isSmall && !hoisted.contains(op))
      continue;
    for (Value operand : op->getOperands())
      hoisted.insert(operand.getDefiningOp());
    op->moveBefore(&body, body.begin());
  }
}

/// A GPU kernel has a parameter for each tensor that it reads, and too few for
/// a stack of all the steps of an unrolled loop.
static void splitWideConcats(func::FuncOp function) {
  constexpr size_t widest = 64;
  for (auto op : function.getOps<ConcatOp>()) {
    TensorBuilder b(op);
    while (op.getNumOperands() > widest) {
      SmallVector<Value> runs;
      for (size_t first = 0; first < op.getNumOperands(); first += widest)
        runs.push_back(
            concat(llvm::map_to_vector(
                       op.getInputs().drop_front(first).take_front(widest),
                       [&](Value part) { return b.wrap(part); }),
                   static_cast<int64_t>(op.getAxis())));
      op->setOperands(runs);
    }
  }
}

void demi::rewriteForFusion(func::FuncOp function, bool gpu) {
  if (gpu)
    gateOnNormalizedValues(function);
  hoistEarlyScalars(function.front());
  if (gpu)
    splitWideConcats(function);
}
