//===- Folds.cpp - Structural folds of the demi dialect -------------------===//
//
// Only folds that need no arithmetic live here: identities, views of views and
// views of splats.
//
//===----------------------------------------------------------------------===//

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi::ir;

/// Any view that only repeats or drops elements leaves a splat a splat.
static OpFoldResult foldSplat(Attribute input, RankedTensorType type) {
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(input))
    return splat.resizeSplat(type);
  return {};
}

/// For views that their result's type describes in full, of which the outer of
/// two does the work of both.
template <typename Op>
static OpFoldResult foldShapeOnlyView(Op op, Attribute input) {
  if (op.getInput().getType() == op.getType())
    return op.getInput();
  auto inner = op.getInput().template getDefiningOp<Op>();
  if (!inner)
    return foldSplat(input, op.getType());
  if (inner.getInput().getType() == op.getType())
    return inner.getInput();
  op.getInputMutable().assign(inner.getInput());
  return op.getResult();
}

static bool keepsEverything(Operation *op, ArrayRef<int64_t> steps) {
  return op->getOperand(0).getType() == op->getResult(0).getType() &&
         llvm::all_of(steps, [](int64_t step) { return step == 1; });
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

OpFoldResult BinaryOp::fold(FoldAdaptor) {
  auto dropIdentity = [&](double identity, bool commutes) -> OpFoldResult {
    if (getSplatValue(getRhs()) == identity)
      return getLhs();
    if (commutes && getSplatValue(getLhs()) == identity)
      return getRhs();
    return {};
  };
  switch (getKind()) {
  case BinaryKind::Add:
  case BinaryKind::Or:
  case BinaryKind::Xor:
    return dropIdentity(0, /*commutes=*/true);
  case BinaryKind::Mul:
  case BinaryKind::And:
    return dropIdentity(1, /*commutes=*/true);
  case BinaryKind::Sub:
    return dropIdentity(0, /*commutes=*/false);
  case BinaryKind::Div:
  case BinaryKind::Pow:
    return dropIdentity(1, /*commutes=*/false);
  case BinaryKind::Max:
  case BinaryKind::Min:
    break;
  }
  return {};
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  if (std::optional<double> condition = getSplatValue(getCondition()))
    return *condition != 0 ? getOnTrue() : getOnFalse();
  return getOnTrue() == getOnFalse() ? getOnTrue() : OpFoldResult();
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  return foldShapeOnlyView(*this, adaptor.getInput());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  return foldShapeOnlyView(*this, adaptor.getInput());
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (isIdentityPermutation(getPermutation()))
    return getInput();
  auto inner = getInput().getDefiningOp<TransposeOp>();
  if (!inner)
    return foldSplat(adaptor.getInput(), getType());
  SmallVector<int64_t> composed =
      applyPermutation(inner.getPermutation(), getPermutation());
  if (isIdentityPermutation(composed))
    return inner.getInput();
  setPermutation(composed);
  getInputMutable().assign(inner.getInput());
  return getResult();
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  if (keepsEverything(*this, getSteps()))
    return getInput();
  return foldSplat(adaptor.getInput(), getType());
}

OpFoldResult PadOp::fold(FoldAdaptor) {
  return keepsEverything(*this, getSteps()) ? getInput() : OpFoldResult();
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  return getInputs().size() == 1 ? getInputs().front() : OpFoldResult();
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}
