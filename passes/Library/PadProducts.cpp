//===- PadProducts.cpp - Aligned rows for Tensor Cores --------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Library/Passes.h"
#include "passes/Precision/DemiKinds.h"

namespace demi {
#define GEN_PASS_DEF_PADPRODUCTS
#include "passes/Library/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// The fastest kernels load 16 bytes of a row at once.
static constexpr int64_t alignment = 8;
/// Rows of whole cache lines are faster still, and cost a long row little.
static constexpr int64_t longRow = 2048, longAlignment = 64;
/// A product that is thinner than this waits for memory, as a copy would.
static constexpr int64_t thinnest = 32;
/// No model has more ops than this between its last product and its loss.
static constexpr int maxDepth = 8;

static int64_t alignRow(int64_t size) {
  if (size % alignment == 0)
    return size;
  return llvm::alignTo(size, size < longRow ? alignment : longAlignment);
}

static Shape withColumns(ArrayRef<int64_t> shape, int64_t columns) {
  Shape wider(shape);
  wider.back() = columns;
  return wider;
}

static Tensor padEnds(Tensor x, ArrayRef<int64_t> shape) {
  return pad(x, Shape(shape.size(), 0), Shape(shape.size(), 1), shape);
}

/// Whether `op` treats each column alike, and keeps finite numbers finite.
static bool worksByColumn(Operation *op) {
  if (auto binary = dyn_cast<BinaryOp>(op)) {
    using enum BinaryKind;
    return llvm::is_contained({Add, Sub, Mul}, binary.getKind()) ||
           (binary.getKind() == Div && getSplatValue(binary.getRhs()));
  }
  if (auto unary = dyn_cast<UnaryOp>(op))
    return unary.getKind() == UnaryKind::Tanh;
  auto slice = dyn_cast<SliceOp>(op);
  return (isa<ReshapeOp>(op) || (slice && slice.getSteps().back() == 1)) &&
         shapeOf(op->getOperand(0)).take_back() ==
             shapeOf(op->getResult(0)).take_back();
}

namespace {
class Padding {
public:
  void padProduct(MatMulOp op);
  void padLoss(CrossEntropyOp op);

private:
  /// `value` with more columns, of any finite numbers, if that takes no copy.
  Value widen(Value value, int64_t columns, int depth);

  /// The padded product that each slice was cut from.
  DenseMap<Value, Value> uncut;
  /// Products that share an operand share its padded copy.
  DenseMap<std::pair<Value, Type>, Value> copies;
};
} // namespace

void Padding::padProduct(MatMulOp op) {
  TensorBuilder b(op);
  auto padOperand = [&](Value operand, bool keepsRows, bool isFlipped) {
    Shape shape(shapeOf(operand));
    for (unsigned axis : {0, 1})
      if (!keepsRows || axis != static_cast<unsigned>(isFlipped))
        shape[axis] = alignRow(shape[axis]);
    Value &copy = copies[{operand, typeOf(operand).clone(shape)}];
    if (!copy)
      copy = padEnds(b.wrap(operand), shape);
    return copy;
  };
  Value lhs = padOperand(op.getLhs(), /*keepsRows=*/true, op.getTransposeLhs());
  Value rhs =
      padOperand(op.getRhs(), /*keepsRows=*/false, op.getTransposeRhs());
  int64_t columns = shapeOf(op).back();
  auto padded = cast<MatMulOp>(b.clone(*op));
  padded->setOperands({lhs, rhs});
  padded.getResult().setType(
      op.getType().clone(withColumns(shapeOf(op), alignRow(columns))));
  Value result = slice(b.wrap(padded), /*axis=*/1, /*start=*/0, columns);
  uncut[result] = padded;
  op.replaceAllUsesWith(result);
}

Value Padding::widen(Value value, int64_t columns, int depth) {
  if (Value padded = uncut.lookup(value))
    return padded;
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0)
    return nullptr;
  TensorBuilder b(op);
  RankedTensorType type =
      typeOf(value).clone(withColumns(shapeOf(value), columns));
  if (std::optional<double> number = getSplatValue(value))
    return b.splat(*number, type);
  if (auto repeated = dyn_cast<BroadcastOp>(op)) {
    Tensor small = b.wrap(repeated.getInput());
    if (small.dim(-1) != 1)
      small = padEnds(small, withColumns(small.shape(), columns));
    return broadcast(small, type.getShape());
  }
  if (!worksByColumn(op))
    return nullptr;
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return widen(operand, columns, depth - 1);
  });
  if (llvm::is_contained(operands, Value()))
    return nullptr;
  Operation *wider = b.clone(*op);
  wider->setOperands(operands);
  wider->getResult(0).setType(type);
  return wider->getResult(0);
}

void Padding::padLoss(CrossEntropyOp op) {
  int64_t classes = shapeOf(op.getLogits()).back();
  if (uncut.empty() || alignRow(classes) == classes)
    return;
  Value logits = widen(op.getLogits(), alignRow(classes), maxDepth);
  if (!logits)
    return;
  TensorBuilder b(op);
  auto count = static_cast<double>(classes);
  // An iota of the full shape is computed in place, where a row would be
  // loaded.
  Tensor isClass = b.iota(shapeOf(logits), -1) < count;
  op.getLogitsMutable().assign(select(isClass, b.wrap(logits), -HUGE_VAL));
  Tensor labels = b.wrap(op.getLabels());
  op.getLabelsMutable().assign(select(labels < count, labels, -1.0));
}

namespace {
class PadProducts : public demi::impl::PadProductsBase<PadProducts> {
public:
  using Base::Base;

  void runOnOperation() override {
    FloatType half = parseHalfType(precision, getOperation());
    if (!half)
      return signalPassFailure();
    VariableTable variables(getOperation());
    TensorScanner scanner;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      auto products = llvm::filter_to_vector(
          function.getOps<MatMulOp>(), [&](MatMulOp op) { return gains(op); });
      if (products.empty())
        continue;
      auto verdicts = judgeForwardOps(function, variables, half, scanner);
      Padding padding;
      for (MatMulOp op : products)
        if (verdicts.lookup(op).pin == PlacementProblem::Pin::Half)
          padding.padProduct(op);
      for (auto loss : function.getOps<CrossEntropyOp>())
        padding.padLoss(loss);
      eraseDeadOps(function);
    }
  }

private:
  bool gains(MatMulOp op) const {
    if (op.getType().getRank() != 2 || op.getBias())
      return false;
    int64_t rows = shapeOf(op)[0], columns = shapeOf(op)[1];
    int64_t depth = sizeOf(op.getLhs()) / rows;
    return (columns % alignment != 0 || depth % alignment != 0) &&
           std::min({rows, columns, depth}) >= thinnest &&
           sizeOf(op) >= leastWork / depth;
  }
};
} // namespace
