//===- EliminateCasts.cpp - Drop needless planned casts -------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Passes.h"

namespace demi {
#define GEN_PASS_DEF_ELIMINATECASTS
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// There and back again, by two planned casts. A pair that the model wrote
/// rounds on purpose.
static Value skipRoundTrip(CastOp op) {
  auto inner = op.getInput().getDefiningOp<CastOp>();
  if (inner && inner.getPlanned() && inner.getInput().getType() == op.getType())
    return inner.getInput();
  return nullptr;
}

/// Any other splat keeps its cast, which a kernel drops, and so its digits.
static Value foldExactSplat(CastOp op) {
  std::optional<double> value = getSplatValue(op.getInput());
  if (!value)
    return nullptr;
  APFloat rounded(*value);
  bool inexact = false;
  rounded.convert(cast<FloatType>(elementTypeOf(op)).getFloatSemantics(),
                  APFloat::rmNearestTiesToEven, &inexact);
  return inexact ? Value()
                 : TensorBuilder(op).splat(*value, op.getType()).value();
}

namespace {
struct EliminateCasts : demi::impl::EliminateCastsBase<EliminateCasts> {
  void runOnOperation() override {
    DenseMap<std::pair<Value, Type>, Value> earlier;
    for (CastOp op : llvm::to_vector(getOperation().getOps<CastOp>())) {
      if (!op.getPlanned())
        continue;
      Value same = skipRoundTrip(op);
      if (!same)
        same = foldExactSplat(op);
      if (!same)
        same = earlier.try_emplace({op.getInput(), op.getType()}, op)
                   .first->second;
      if (same != op) {
        op.replaceAllUsesWith(same);
        continue;
      }
      // Beside its producer, a cast can join that kernel.
      Operation *producer = op.getInput().getDefiningOp();
      if (producer && !isa<ReadOp, ConstantOp>(producer))
        op->moveAfter(producer);
    }
    eraseDeadOps(getOperation());
  }
};
} // namespace
