//===- Rules.cpp - The gradient of each op --------------------------------===//
//
// `g` is the gradient by the result, `x` the first operand and `y` the result.
// Where a function has a kink, the rules take PyTorch's value there.
//
//===----------------------------------------------------------------------===//

#include "passes/Autodiff/Rules.h"

#include "dialects/demi/Formulas.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
struct Rules {
  TensorBuilder &b;
  Tensor g, x, y;

  //===--------------------------------------------------------------------===//
  // Pointwise ops
  //===--------------------------------------------------------------------===//

  Tensor slope(UnaryKind kind) {
    switch (kind) {
    case UnaryKind::Neg:
      return -g;
    case UnaryKind::Abs: {
      Tensor negative = select(x < 0.0, -g, 0.0);
      return select(x > 0.0, g, negative);
    }
    case UnaryKind::Relu:
      // The result is usually stored for its own reader, and the input is not.
      return select(y <= 0.0, 0.0, g);
    case UnaryKind::Exp:
      return g * y;
    case UnaryKind::Log:
      return g / x;
    case UnaryKind::Sqrt:
      return g * 0.5 / y;
    case UnaryKind::Tanh:
      return g * (1.0 - y * y);
    case UnaryKind::Sigmoid:
      return g * (y * (1.0 - y));
    case UnaryKind::Erf:
      return g * (exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
    case UnaryKind::Sin:
      return g * unary(UnaryKind::Cos, x);
    case UnaryKind::Cos:
      return -(g * unary(UnaryKind::Sin, x));
    case UnaryKind::Floor:
    case UnaryKind::Ceil:
    case UnaryKind::Round:
    case UnaryKind::Not:
      break;
    }
    return {};
  }
  OperandGradients operator()(UnaryOp op) { return {slope(op.getKind())}; }

  OperandGradients operator()(BinaryOp op) {
    Tensor other = b.wrap(op.getRhs());
    switch (op.getKind()) {
    case BinaryKind::Add:
      return {g, g};
    case BinaryKind::Sub:
      return {g, -g};
    case BinaryKind::Mul:
      return {g * other, g * x};
    case BinaryKind::Div: {
      Tensor quotient = g / other;
      return {quotient, -(quotient * y)};
    }
    case BinaryKind::Max:
    case BinaryKind::Min: {
      Tensor tie = equal(x, other);
      Tensor share = select(tie, g * 0.5, g);
      OperandGradients shares = {select(x < other, 0.0, share),
                                 select(x > other, 0.0, share)};
      if (op.getKind() == BinaryKind::Min)
        std::swap(shares[0], shares[1]);
      return shares;
    }
    case BinaryKind::Pow: {
      Tensor byBase = g * (other * pow(x, other - 1.0));
      Tensor byExponent = g * (y * log(x));
      return {select(equal(other, 0.0), 0.0, byBase),
              select(equal(x, 0.0), 0.0, byExponent)};
    }
    case BinaryKind::And:
    case BinaryKind::Or:
    case BinaryKind::Xor:
      break;
    }
    return {};
  }

  OperandGradients operator()(SelectOp) {
    return {{}, select(x, g, 0.0), select(x, 0.0, g)};
  }
  /// Gradients are FP32, whatever the model rounds its values to.
  OperandGradients operator()(CastOp) { return {g}; }

  //===--------------------------------------------------------------------===//
  // Views and reductions
  //===--------------------------------------------------------------------===//

  OperandGradients operator()(ReshapeOp) { return {reshape(g, x.shape())}; }
  OperandGradients operator()(BroadcastOp) { return {sumTo(g, x)}; }
  OperandGradients operator()(TransposeOp op) {
    return {transpose(g, invertPermutationVector(op.getPermutation()))};
  }
  OperandGradients operator()(SliceOp op) {
    return {pad(g, op.getStarts(), op.getSteps(), x.shape())};
  }
  OperandGradients operator()(PadOp op) {
    return {slice(g, op.getStarts(), op.getSteps(), x.shape())};
  }
  OperandGradients operator()(ConcatOp op) {
    OperandGradients parts;
    int64_t start = 0;
    for (Value input : op.getInputs()) {
      int64_t count = shapeOf(input)[op.getAxis()];
      parts.push_back(slice(g, op.getAxis(), start, count));
      start += count;
    }
    return parts;
  }
  OperandGradients operator()(GatherOp op) {
    return {b.make<ScatterAddOp>(x.type().clone(g.elementType()), g.value(),
                                 op.getIndices(), op.getAxis())};
  }
  OperandGradients operator()(ScatterAddOp op) {
    return {gather(g, b.wrap(op.getIndices()), op.getAxis())};
  }

  Tensor sumTo(Tensor large, Tensor small) {
    return b.make<ReduceOp>(large.type().clone(small.shape()), ReduceKind::Sum,
                            large.value());
  }
  OperandGradients operator()(ReduceOp op) {
    if (op.getKind() == ReduceKind::Sum)
      return {broadcast(g, x.shape())};
    Tensor wins = equal(x, y);
    return {select(wins, g / sumTo(select(wins, 1.0, 0.0), y), 0.0)};
  }

  //===--------------------------------------------------------------------===//
  // Library calls
  //===--------------------------------------------------------------------===//

  /// Each gradient comes out in its operand's layout, with no transpose op.
  OperandGradients operator()(MatMulOp op) {
    Tensor w = b.wrap(op.getRhs());
    bool flipX = op.getTransposeLhs(), flipW = op.getTransposeRhs();
    OperandGradients gradients = {
        flipX ? matmul(w, g, flipW, true) : matmul(g, w, false, !flipW),
        flipW ? matmul(g, x, true, flipX) : matmul(x, g, !flipX, false)};
    if (op.getBias())
      gradients.push_back(reshape(sum(g, {0}), g.dim(1)));
    return gradients;
  }

  /// A convolution with the window of `op`, and a result like `like`.
  template <typename Op, typename Source>
  Tensor convolve(Source op, Value like, Value lhs, Value rhs) {
    return b.make<Op>(like.getType(), lhs, rhs, op.getStrides(),
                      op.getDilations(), op.getPadsBegin(), op.getPadsEnd(),
                      op.getGroups(), op.getChannelsLastWeight());
  }
  OperandGradients operator()(ConvOp op) {
    return {convolve<ConvInputGradOp>(op, x, g, op.getWeight()),
            convolve<ConvWeightGradOp>(op, op.getWeight(), x, g)};
  }
  /// This is the forward pass of a transposed convolution.
  OperandGradients operator()(ConvInputGradOp op) {
    return {convolve<ConvOp>(op, x, g, op.getWeight()),
            convolve<ConvWeightGradOp>(op, op.getWeight(), g, x)};
  }
  /// No gradient flows to the bias.
  FailureOr<OperandGradients> operator()(AttentionOp op) {
    if (!op.getStatistics())
      return failure();
    auto backward = b.create<AttentionGradOp>(
        op.getHeads().getTypes(), op.getHeads(), op.getBias(), op.getCounter(),
        op.getScale(), op.getCausal(), op.getRatio(), op.getStream(),
        op.getResult(), op.getStatistics(), g.value(), op.getFullBias(),
        op.getBiasFills(), op.getNanIfMasked());
    return llvm::map_to_vector<2>(backward.getGradients(),
                                  [&](Value heads) { return b.wrap(heads); });
  }
  OperandGradients operator()(PoolOp op) {
    return {b.make<PoolGradOp>(x.type(), op.getKind(), g.value(),
                               op.getChoices(), op.getKernel(), op.getStrides(),
                               op.getDilations(), op.getPadsBegin(),
                               op.getPadsEnd())};
  }

  //===--------------------------------------------------------------------===//
  // Composites. Computing a row again costs less than keeping it in FP32.
  //===--------------------------------------------------------------------===//

  Tensor softmax(bool zeroIfMasked = false) {
    return b.make<SoftmaxOp>(x.value(), zeroIfMasked);
  }
  OperandGradients operator()(SoftmaxOp op) {
    Tensor p = softmax(op.getZeroIfMasked());
    return {p * (g - sum(g * p, {-1}))};
  }
  OperandGradients operator()(LogSoftmaxOp) {
    Tensor p = softmax();
    return {g - p * sum(g, {-1})};
  }
  OperandGradients operator()(CrossEntropyOp op) {
    Tensor labels = b.wrap(op.getLabels()), p = softmax();
    Tensor error = p - select(oneHot(labels, x), 1.0, 0.0);
    Tensor counts = namesClass(labels, x.dim(-1));
    return {select(counts, error * g, 0.0)};
  }
  OperandGradients operator()(NormalizeOp op) {
    auto [unit, factor] = standardize(x, op.getEpsilon());
    Tensor centered = g - mean(g, {-1});
    return {(centered - unit * mean(g * unit, {-1})) * factor};
  }
  OperandGradients operator()(GeluOp op) {
    Tensor gate = geluGate(x, op.getTanh()), density;
    if (op.getTanh()) {
      density = gate * (1.0 - gate);
      density = density * (x * x * (6 * geluCubic) + 2 * geluLinear);
    } else {
      density =
          exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    }
    return {g * (gate + x * density)};
  }
  OperandGradients operator()(DetachOp) { return {}; }
  OperandGradients operator()(DropoutOp op) {
    return {b.make<DropoutOp>(g.value(), op.getRatio(), op.getStream())};
  }
  OperandGradients operator()(BatchNormOp op) {
    Tensor rows = flattenRows(g);
    Tensor centered = flattenRows(x) - b.wrap(op.getMean());
    Tensor factor = inverseDeviation(b.wrap(op.getVariance()), op.getEpsilon());
    Tensor byBias = sum(rows, {0});
    Tensor byScale = sum(rows * centered, {0}) * factor;
    Tensor gain = b.wrap(op.getScale()) * factor;
    if (op.getTraining()) {
      double share = 1 / static_cast<double>(rows.dim(0));
      Tensor offset = byBias * share, tilt = byScale * factor * share;
      rows = rows - offset;
      rows = rows - centered * tilt;
    }
    return {reshape(rows * gain, x.shape()), reshape(byScale, factor.shape()),
            reshape(byBias, factor.shape())};
  }
};
} // namespace

FailureOr<OperandGradients> demi::differentiate(Operation *op,
                                                Tensor gradient) {
  TensorBuilder &b = gradient.builder();
  Rules rules{b, gradient, b.wrap(op->getOperand(0)), b.wrap(op->getResult(0))};
  return TypeSwitch<Operation *, FailureOr<OperandGradients>>(op)
      .Case<UnaryOp, BinaryOp, SelectOp, CastOp, ReshapeOp, BroadcastOp,
            TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp, ScatterAddOp,
            ReduceOp, MatMulOp, ConvOp, ConvInputGradOp, AttentionOp, PoolOp,
            SoftmaxOp, LogSoftmaxOp, CrossEntropyOp, NormalizeOp, GeluOp,
            DetachOp, DropoutOp, BatchNormOp>(rules)
      .Default([](Operation *) { return failure(); });
}
