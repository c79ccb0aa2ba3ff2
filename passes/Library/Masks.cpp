//===- Masks.cpp - What a model adds to attention's scores ----------------===//
//
// A causal mask is a constant inside a formula that may hold a padding mask
// too. So the formula is evaluated twice, as far as it can be: for the keys
// after each query, and for the rest.
//
//===----------------------------------------------------------------------===//

#include "passes/Library/Masks.h"

#include "dialects/demi/Annotations.h"
#include "passes/Library/StridedView.h"
#include "passes/Lower/Arithmetic.h"
#include "passes/Precision/Safety.h"

#include "llvm/ADT/TypeSwitch.h"

#include <limits>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using lower::Element;
using lower::Literal;

/// No spelling of a mask is deeper than this.
static constexpr int maxDepth = 12;
/// A sum with such a number rounds to it.
static constexpr double absorbingScore = -1e30;

/// `x` as `shape`, less the axes along which that only repeats.
static Tensor shrink(Tensor x, ArrayRef<int64_t> shape) {
  StridedView view = StridedView::trace(x, shape);
  view.dropRepeats();
  return view.build(x.builder());
}

/// The operand that settles a binary op, whatever the other one is.
static Tensor findDecisive(BinaryKind kind, ArrayRef<Tensor> operands) {
  for (Tensor operand : operands)
    if (std::optional<double> number = getSplatValue(operand))
      if ((kind == BinaryKind::And && *number == 0) ||
          (kind == BinaryKind::Mul && *number == 0) ||
          (kind == BinaryKind::Or && *number != 0) ||
          (kind == BinaryKind::Add && *number <= absorbingScore))
        return operand;
  return {};
}

std::optional<double> Masks::findUniform(Value value, Keys keys) {
  auto toNumber = [&](Element element) {
    return isFloat(value) ? element.real()
                          : static_cast<double>(element.integer());
  };
  const Literal *literal = evaluator.evaluate(value);
  if (literal && literal->isSplat())
    return toNumber(literal->getStored().front());
  if (keys == Keys::All)
    return std::nullopt;

  int64_t length = shapeOf(value).back();
  auto scan = [&](int64_t rows, auto elementAt) -> std::optional<double> {
    double first = toNumber(elementAt(0, keys == Keys::Past ? 0 : 1));
    for (int64_t row = 0; row < rows; ++row) {
      int64_t next = row % length + 1;
      for (int64_t key : keys == Keys::Past ? llvm::seq<int64_t>(0, next)
                                            : llvm::seq(next, length))
        if (toNumber(elementAt(row, key)) != first)
          return std::nullopt;
    }
    return first;
  };
  if (literal) {
    if (literal->getStoredShape().take_back(2) != shapeOf(value).take_back(2))
      return std::nullopt;
    ArrayRef<Element> elements = literal->getStored();
    return scan(std::ssize(elements) / length, [&](int64_t row, int64_t key) {
      return elements[row * length + key];
    });
  }

  // The mask of a long sequence is too large to fold, but its positions are
  // not.
  auto compare = value.getDefiningOp<CompareOp>();
  if (!compare)
    return std::nullopt;
  auto readPositions = [&](Value operand) {
    const Literal *positions = evaluator.evaluate(operand);
    ArrayRef<Element> line;
    bool isByKey = false;
    if (positions && std::ssize(positions->getStored()) == length &&
        llvm::is_contained(positions->getStoredShape().take_back(2), length)) {
      line = positions->getStored();
      isByKey = positions->getStoredShape().back() == length;
    }
    return std::pair(line, isByKey);
  };
  auto [lhs, isLhsByKey] = readPositions(compare.getLhs());
  auto [rhs, isRhsByKey] = readPositions(compare.getRhs());
  if (lhs.empty() || rhs.empty())
    return std::nullopt;
  Predicate predicate = compare.getPredicate();
  bool isReal = isFloat(compare.getLhs());
  return scan(length, [&](int64_t query, int64_t key) -> Element {
    return lower::applyCompare(predicate, isReal, lhs[isLhsByKey ? key : query],
                               rhs[isRhsByKey ? key : query]);
  });
}

Tensor Masks::getUniform(TensorBuilder &b, Value value, Keys keys) {
  auto [entry, isNew] = uniforms.try_emplace({value, keys});
  std::optional<double> &number = entry->second;
  if (isNew)
    number = findUniform(value, keys);
  // A double does not hold every integer.
  if (!number || (!isFloat(value) && std::abs(*number) >= 0x1p53))
    return {};
  return b.splat(*number, typeOf(value).clone(Shape(shapeOf(value).size(), 1)));
}

Tensor Masks::restrictPointwise(TensorBuilder &b, Operation *op, Keys keys,
                                int depth) {
  auto x = llvm::map_to_vector<3>(op->getOperands(), [&](Value operand) {
    return restrict(b, operand, keys, depth - 1);
  });
  b.setLoc(op->getLoc());
  Tensor result =
      TypeSwitch<Operation *, Tensor>(op)
          .Case([&](UnaryOp old) { return unary(old.getKind(), x[0]); })
          .Case([&](BinaryOp old) {
            Tensor decisive = findDecisive(old.getKind(), x);
            return decisive ? decisive : binary(old.getKind(), x[0], x[1]);
          })
          .Case([&](CompareOp old) {
            return compare(old.getPredicate(), x[0], x[1]);
          })
          .Case([&](SelectOp) { return select(x[0], x[1], x[2]); })
          .Case([&](CastOp old) { return cast(x[0], elementTypeOf(old)); });
  Tensor uniform = getUniform(b, result, Keys::All);
  return uniform ? uniform : shrink(result, result.shape());
}

Tensor Masks::restrict(TensorBuilder &b, Value value, Keys keys, int depth) {
  ArrayRef<int64_t> shape = shapeOf(value);
  // Under a broadcast over queries or keys, there is no diagonal.
  if (shape.size() < 2 || shape.back() == 1 || shape.back() != shape.end()[-2])
    keys = Keys::All;
  Operation *op = value.getDefiningOp();
  // The evaluator does not round as the model's own half types do.
  if (!op || depth == 0 || isHalf(value) ||
      llvm::any_of(op->getOperands(), isHalf))
    return b.wrap(value);

  if (Tensor uniform = getUniform(b, value, keys))
    return uniform;
  if (isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp>(op))
    return restrictPointwise(b, op, keys, depth);
  if (auto iota = dyn_cast<IotaOp>(op)) {
    Shape line(shape.size(), 1);
    line[iota.getAxis()] = shape[iota.getAxis()];
    return b.iota(line, iota.getAxis());
  }
  if (isa<BroadcastOp>(op))
    return restrict(b, op->getOperand(0), keys, depth - 1);
  if (auto reshaped = dyn_cast<ReshapeOp>(op)) {
    ArrayRef<int64_t> from = shapeOf(reshaped.getInput());
    if (from.take_back(2) != shape.take_back(2))
      keys = Keys::All;
    Tensor input = restrict(b, reshaped.getInput(), keys, depth - 1);
    return shrink(broadcast(input, from), shape);
  }
  return shrink(b.wrap(value), shape);
}

/// Softmax ignores what is added to a whole row. Without its row's maximum, a
/// bias keeps its digits where they matter, and overflows only where it hides.
static Tensor centerRows(Tensor bias) {
  auto keepInFP32 = [](Tensor x) {
    Operation *op = x.value().getDefiningOp();
    Verdict{PlacementProblem::Pin::Full, "assumed",
            "it brings a mask into the half range"}
        .impose(op);
    return x;
  };
  Tensor top = reduce(ReduceKind::Max, bias, {-1});
  // A row that is all -inf stays so.
  top = keepInFP32(maximum(top, std::numeric_limits<float>::lowest()));
  return keepInFP32(bias - top);
}

Tensor Masks::addUp(TensorBuilder &b, ArrayRef<Value> terms,
                    ArrayRef<int64_t> scores, Keys keys) {
  Tensor total;
  for (Value term : terms) {
    Tensor part = restrict(b, term, keys, maxDepth);
    // An ordinary number changes no softmax.
    if (std::abs(getSplatValue(part).value_or(HUGE_VAL)) < -hidingScore)
      continue;
    b.setLoc(b.getUnknownLoc());
    part = shrink(broadcast(part, shapeOf(term)), scores);
    total = total ? total + part : part;
  }
  if (!total)
    return {};
  b.setLoc(b.getUnknownLoc());
  Shape shape(total.shape());
  shape.back() = scores.back();
  return broadcast(total, shape);
}

double Masks::findCausalScore(TensorBuilder &b, ArrayRef<Value> terms,
                              ArrayRef<int64_t> scores) {
  double lowest = 0;
  if (scores[2] != scores[3])
    return lowest;
  for (Value term : terms) {
    auto at = [&](Keys keys) {
      return getSplatValue(restrict(b, term, keys, maxDepth)).value_or(0);
    };
    // A number that hides every key alike hides none.
    if (double future = at(Keys::Future);
        future <= hidingScore && at(Keys::Past) >= future - hidingScore)
      lowest = std::min(lowest, future);
  }
  return lowest;
}

Masks::Form Masks::simplifyExactly(TensorBuilder &b, ArrayRef<Value> terms,
                                   ArrayRef<int64_t> scores) {
  if (double future = findCausalScore(b, terms, scores); future < 0) {
    // A query whose past is all hidden would see a future that is finite.
    Tensor past = addUp(b, terms, scores, Keys::Past);
    if (!past || std::isinf(future))
      return {past, /*isCausal=*/true};
  }
  return {addUp(b, terms, scores, Keys::All)};
}

Masks::Form Masks::simplifyForHalf(TensorBuilder &b, ArrayRef<Value> terms,
                                   ArrayRef<int64_t> scores) {
  bool isCausal = findCausalScore(b, terms, scores) < 0;
  Tensor bias = addUp(b, terms, scores, isCausal ? Keys::Past : Keys::All);
  // More than a padding mask, such as a slope for each head, must be centred on
  // the keys that are seen.
  if (isCausal && bias && (bias.dim(1) > 1 || bias.dim(2) > 1))
    bias = addUp(b, terms, scores, Keys::All);
  return {bias ? centerRows(bias) : bias, isCausal};
}
