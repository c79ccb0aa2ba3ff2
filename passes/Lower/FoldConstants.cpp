//===- FoldConstants.cpp - Folding of shape arithmetic and masks ----------===//

#include "dialects/demi/Tensor.h"
#include "passes/Lower/Evaluator.h"
#include "passes/Lower/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {
#define GEN_PASS_DEF_FOLDCONSTANTS
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// A larger tensor that already lies in the model is not copied.
static constexpr size_t maxCopiedElements = 1024;

/// Gives `value` as a constant, or as a broadcast of one.
static Value materialize(Value value, const lower::Literal &literal) {
  Operation *op = value.getDefiningOp();
  if (isHalf(value) || (isa<ConstantOp, ReadOp>(op) &&
                        literal.getStored().size() > maxCopiedElements))
    return value;
  TensorBuilder b(op);
  return broadcast(b.constant(literal.getStoredAttr()), shapeOf(value));
}

/// Only the known values that run-time ops read become attributes, since the
/// context never frees those.
static void foldConstants(Block &body, const VariableTable &variables) {
  lower::Evaluator evaluator(variables);
  DenseMap<Value, Value> constants;
  OpBuilder b(body.getParentOp()->getContext());
  for (Operation &op : body) {
    if (op.getNumResults() == 1 && !isHalf(op.getResult(0)) &&
        evaluator.evaluate(op.getResult(0)))
      continue;
    for (OpOperand &operand : op.getOpOperands()) {
      const lower::Literal *literal = evaluator.evaluate(operand.get());
      if (!literal)
        continue;
      Value &constant = constants[operand.get()];
      if (!constant)
        constant = materialize(operand.get(), *literal);
      operand.set(constant);
    }
    // A mask that turns out to hide nothing takes its `add` or `select` along.
    SmallVector<Value> folded;
    b.setInsertionPoint(&op);
    if (succeeded(b.tryFold(&op, folded)) && !folded.empty())
      op.replaceAllUsesWith(folded);
  }
  lower::eraseDeadOps(body);
}

namespace {
struct FoldConstants : demi::impl::FoldConstantsBase<FoldConstants> {
  void runOnOperation() override {
    VariableTable variables(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Block &body : function)
        foldConstants(body, variables);
  }
};
} // namespace
