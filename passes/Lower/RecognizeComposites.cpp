//===- RecognizeComposites.cpp - Spelled-out GELU, norm and dropout -------===//

#include "dialects/demi/Tensor.h"
#include "passes/Lower/Evaluator.h"
#include "passes/Lower/Passes.h"

#include <array>
#include <numbers>

namespace demi {
#define GEN_PASS_DEF_RECOGNIZECOMPOSITES
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi::ir;

/// No spelling of GELU is deeper than this, on either side of its `erf`.
static constexpr int maxDepth = 6;

template <typename Op, typename Kind>
static Op match(Value value, Kind kind) {
  auto op = value ? value.getDefiningOp<Op>() : nullptr;
  return op && op.getKind() == kind ? op : nullptr;
}

/// The two sides of `x + c` or `c + x`, or a null `x`.
static std::pair<Value, double> matchOffset(Value value) {
  if (auto add = match<BinaryOp>(value, BinaryKind::Add))
    for (unsigned side : {0, 1})
      if (std::optional<double> offset = getSplatValue(add->getOperand(side)))
        return {add->getOperand(1 - side), *offset};
  return {};
}

/// Coefficients by degree.
using Cubic = std::array<double, 4>;

static std::optional<Cubic> asCubicIn(Value x, Value value,
                                      int depth = maxDepth) {
  if (value == x)
    return Cubic{0, 1};
  if (std::optional<double> constant = getSplatValue(value))
    return Cubic{*constant};
  auto op = value.getDefiningOp<BinaryOp>();
  if (!op || depth == 0)
    return std::nullopt;
  auto lhs = asCubicIn(x, op.getLhs(), depth - 1),
       rhs = asCubicIn(x, op.getRhs(), depth - 1);
  if (!lhs || !rhs)
    return std::nullopt;
  if (op.getKind() == BinaryKind::Add)
    return Cubic{(*lhs)[0] + (*rhs)[0], (*lhs)[1] + (*rhs)[1],
                 (*lhs)[2] + (*rhs)[2], (*lhs)[3] + (*rhs)[3]};
  if (op.getKind() == BinaryKind::Div && getSplatValue(op.getRhs()))
    rhs->front() = 1 / rhs->front();
  else if (op.getKind() != BinaryKind::Mul)
    return std::nullopt;
  Cubic result = {};
  for (auto [i, a] : llvm::enumerate(*lhs))
    for (auto [j, b] : llvm::enumerate(*rhs)) {
      if (i + j < result.size())
        result[i + j] += a * b;
      else if (a * b != 0)
        return std::nullopt;
    }
  return result;
}

/// Whether `gate` is twice what GELU multiplies `x` by, and in which form.
static std::optional<UnaryKind> matchGate(Value gate, Value x) {
  auto [curve, offset] = matchOffset(gate);
  auto op = curve && offset == 1 ? curve.getDefiningOp<UnaryOp>() : nullptr;
  if (!op ||
      (op.getKind() != UnaryKind::Erf && op.getKind() != UnaryKind::Tanh))
    return std::nullopt;
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  Cubic expected = op.getKind() == UnaryKind::Erf
                       ? Cubic{0, 1 / std::numbers::sqrt2}
                       : Cubic{0, slope, 0, slope * 0.044715};
  std::optional<Cubic> found = asCubicIn(x, op.getInput());
  auto isClose = [](double a, double b) { return std::abs(a - b) <= 1e-6 * b; };
  return found && std::ranges::equal(*found, expected, isClose)
             ? std::optional(op.getKind())
             : std::nullopt;
}

/// `0.5 * x * gate`, in any order.
static Value recognizeGelu(BinaryOp root, TensorBuilder &b) {
  for (unsigned side : {0, 1}) {
    auto inner = match<BinaryOp>(root->getOperand(side), BinaryKind::Mul);
    if (!inner)
      continue;
    std::array<Value, 3> factors = {root->getOperand(1 - side), inner.getLhs(),
                                    inner.getRhs()};
    std::array<int, 3> order = {0, 1, 2};
    do {
      Value half = factors[order[0]], x = factors[order[1]],
            gate = factors[order[2]];
      if (getSplatValue(half) != 0.5)
        continue;
      if (std::optional<UnaryKind> form = matchGate(gate, x))
        return b.create<GeluOp>(x, form == UnaryKind::Tanh);
    } while (std::ranges::next_permutation(order).found);
  }
  return nullptr;
}

static Value skipBroadcast(Value value) {
  auto op = value.getDefiningOp<BroadcastOp>();
  return op ? op.getInput() : value;
}

/// The tensor that `value` is the mean of, along the last axis.
static Value matchRowMean(Value value) {
  auto divide = match<BinaryOp>(value, BinaryKind::Div);
  auto total =
      match<ReduceOp>(divide ? divide.getLhs() : nullptr, ReduceKind::Sum);
  if (!total || shapeOf(value).empty())
    return nullptr;
  ArrayRef<int64_t> shape = shapeOf(total.getInput());
  bool isMean =
      shape.drop_back() == shapeOf(value).drop_back() &&
      shapeOf(value).back() == 1 &&
      getSplatValue(divide.getRhs()) == static_cast<double>(shape.back());
  return isMean ? total.getInput() : nullptr;
}

/// The tensor that `value` is with its rows' means taken off.
static Value matchCentered(Value value) {
  auto subtract = match<BinaryOp>(value, BinaryKind::Sub);
  return subtract && matchRowMean(skipBroadcast(subtract.getRhs())) ==
                         subtract.getLhs()
             ? subtract.getLhs()
             : Value();
}

/// `(x - mean) / sqrt(mean((x - mean)^2) + epsilon)`.
static Value recognizeNormalize(BinaryOp root, TensorBuilder &b) {
  Value x = matchCentered(root.getLhs());
  auto deviation =
      match<UnaryOp>(skipBroadcast(root.getRhs()), UnaryKind::Sqrt);
  if (!x || !deviation)
    return nullptr;
  auto [variance, epsilon] = matchOffset(deviation.getInput());
  auto square = match<BinaryOp>(matchRowMean(variance), BinaryKind::Mul);
  if (!square || matchCentered(square.getLhs()) != x ||
      matchCentered(square.getRhs()) != x)
    return nullptr;
  return b.create<NormalizeOp>(x, APFloat(static_cast<float>(epsilon)));
}

/// The locations of `root` and of the ops between it and `input`, so that a
/// policy and a report still find each node.
static Location fuseLocations(Operation *root, Value input) {
  llvm::SetVector<Operation *> parts;
  parts.insert(root);
  for (size_t i = 0; i < parts.size(); ++i)
    for (Value operand : parts[i]->getOperands())
      if (operand != input && !getSplatValue(operand))
        parts.insert(operand.getDefiningOp());
  return FusedLoc::get(
      root->getContext(),
      llvm::map_to_vector(parts, [](Operation *op) { return op->getLoc(); }));
}

/// The draw behind a `mask` that is 1 with the given chance, and else 0.
static RandomOp matchMask(Value mask, double chance) {
  if (auto floor = match<UnaryOp>(mask, UnaryKind::Floor)) {
    auto [draw, offset] = matchOffset(floor.getInput());
    return draw && offset == chance ? draw.getDefiningOp<RandomOp>() : nullptr;
  }
  auto cast = mask.getDefiningOp<CastOp>();
  auto test = cast ? cast.getInput().getDefiningOp<CompareOp>() : nullptr;
  // Dropout keeps the other end of the range, which no other reader may see.
  if (!test || test.getPredicate() != Predicate::Lt ||
      getSplatValue(test.getRhs()) != chance || !mask.hasOneUse() ||
      !test->hasOneUse() || !test.getLhs().hasOneUse())
    return nullptr;
  return test.getLhs().getDefiningOp<RandomOp>();
}

/// Stochastic depth is `x * (mask / p)` or `(x / p) * mask`. As a dropout of
/// ones, it is off in evaluation.
static Value recognizeStochasticDepth(BinaryOp root, TensorBuilder &b) {
  for (unsigned side : {0, 1}) {
    auto divide =
        match<BinaryOp>(skipBroadcast(root->getOperand(side)), BinaryKind::Div);
    double chance = divide ? getSplatValue(divide.getRhs()).value_or(0) : 0;
    auto ratio = static_cast<float>(1 - chance);
    if (!(ratio > 0 && ratio < 1))
      continue;
    Value x = root->getOperand(1 - side), mask = divide.getLhs();
    if (!matchMask(mask, chance))
      mask = skipBroadcast(std::exchange(x, mask));
    RandomOp draw = matchMask(mask, chance);
    if (!draw)
      continue;
    Tensor scales = b.make<DropoutOp>(b.splat(1, draw.getType()).value(),
                                      APFloat(ratio), draw.getStream());
    scales.value().getDefiningOp()->setLoc(
        fuseLocations(mask.getDefiningOp(), draw.getCounter()));
    return broadcast(b.wrap(x) * scales, shapeOf(root)).value();
  }
  return nullptr;
}

namespace {
struct RecognizeComposites
    : demi::impl::RecognizeCompositesBase<RecognizeComposites> {
  void runOnOperation() override {
    for (Block &body : getOperation()) {
      for (BinaryOp op : body.getOps<BinaryOp>()) {
        TensorBuilder b(op);
        if (op.getKind() == BinaryKind::Mul)
          if (Value dropped = recognizeStochasticDepth(op, b)) {
            op.replaceAllUsesWith(dropped);
            continue;
          }
        Value composite = op.getKind() == BinaryKind::Mul ? recognizeGelu(op, b)
                          : op.getKind() == BinaryKind::Div
                              ? recognizeNormalize(op, b)
                              : nullptr;
        if (!composite)
          continue;
        Operation *whole = composite.getDefiningOp();
        whole->setLoc(fuseLocations(op, whole->getOperand(0)));
        op.replaceAllUsesWith(composite);
      }
      demi::lower::eraseDeadOps(body);
    }
  }
};
} // namespace
