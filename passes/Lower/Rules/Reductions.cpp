//===- Reductions.cpp - Reductions and running sums -----------------------===//

#include "passes/Lower/Rules.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

using Axes = ArrayRef<int64_t>;

static Shape keptShape(Tensor x, Axes axes) {
  Shape shape(x.shape());
  for (int64_t axis : axes)
    shape[axis] = 1;
  return shape;
}

static Tensor total(Node &node, Tensor x, Axes axes) {
  return x.size() == 0 ? node.fill(0, keptShape(x, axes), x.elementType())
                       : sum(x, axes);
}

static Tensor average(Node &node, Tensor x, Axes axes) {
  return x.size() == 0 ? total(node, x, axes) / 0 : mean(x, axes);
}

template <ReduceKind kind>
static Tensor extreme(Node &node, Tensor x, Axes axes) {
  if (x.size() > 0)
    return reduce(kind, x, axes);
  return broadcast(neutralElement(kind, x), keptShape(x, axes));
}

static Tensor multiplyOut(Node &node, Tensor x, Axes axes) {
  if (x.size() == 0)
    return node.fill(1, keptShape(x, axes), x.elementType());
  for (int64_t axis : axes)
    x = multiplyAlong(x, axis);
  return x;
}

static Tensor sumOfSquares(Node &node, Tensor x, Axes axes) {
  return total(node, x * x, axes);
}
static Tensor normL1(Node &node, Tensor x, Axes axes) {
  return total(node, abs(x), axes);
}

static Tensor normL2(Node &node, Tensor x, Axes axes) {
  return normRoot(sumOfSquares(node, node.toFloats(x), axes), 2);
}

static Tensor logSum(Node &node, Tensor x, Axes axes) {
  return log(total(node, node.toFloats(x), axes));
}

static Tensor logSumExp(Node &node, Tensor x, Axes axes) {
  x = node.toFloats(x);
  Tensor peak = extreme<ReduceKind::Max>(node, x, axes);
  Tensor shift = select(abs(peak) < HUGE_VAL, peak, 0);
  return logSum(node, exp(x - shift), axes) + shift;
}

static Tensor dropAxes(Node &node, Tensor x, Axes axes) {
  if (node.flag("keepdims", true))
    return x;
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(x.shape()))
    if (!llvm::is_contained(axes, axis))
      shape.push_back(size);
  return reshape(x, shape);
}

template <Tensor (*reduction)(Node &, Tensor, Axes)>
static Tensor lowerReduce(Node &node) {
  Tensor x = node.any(0);
  Shape axes =
      node.resolveAxes(node.list("axes", 1).value_or(Shape()), x.rank());
  if (axes.empty() && !node.flag("noop_with_empty_axes"))
    llvm::append_range(axes, llvm::seq(x.rank()));
  if (!x.elementType().isInteger(1))
    return dropAxes(
        node, demi::ir::cast(reduction(node, x, axes), x.elementType()), axes);
  return dropAxes(node, reduction(node, node.toIntegers(x), axes) > 0, axes);
}

template <ReduceKind kind>
static Tensor lowerArgExtreme(Node &node) {
  Tensor x = node.numbers(0);
  int64_t axis = node.axisOf(x, 0);
  node.require(x.dim(axis) > 0, "searches an axis of size 0");
  Tensor wins = isExtreme(kind, x, axis);
  Tensor found =
      node.flag("select_last_index")
          ? reduce(ReduceKind::Max, select(wins, countAlong(x, axis), 0), axis)
          : findFirst(wins, axis);
  return dropAxes(node, found, axis);
}

namespace {
/// The order of each row: by `keys`, which hold no NaN, and then by ascending
/// `ties`, which are the positions modulo the row's length.
struct Ranking {
  ReduceKind best;
  Tensor keys, ties;
};
} // namespace

static Ranking rankRows(Node &node, Tensor x) {
  bool isMax = node.flag("largest", true);
  Ranking ranking = {isMax ? ReduceKind::Max : ReduceKind::Min, x,
                     countAlong(x, x.rank() - 1)};
  if (!isFloat(x))
    return ranking;
  // A NaN counts as larger than infinity, as in PyTorch.
  Tensor isNumber = equal(x, x);
  auto shift = static_cast<double>(isMax ? -x.dim(-1) : x.dim(-1));
  ranking.keys = select(isNumber, x, HUGE_VAL);
  ranking.ties = select(isNumber, ranking.ties, ranking.ties + shift);
  return ranking;
}

/// The positions of the first `k` of each row, found in as many passes.
static Tensor pickInRounds(Node &node, const Ranking &ranking, int64_t k) {
  auto [best, keys, ties] = ranking;
  Tensor isLeft = node.fill(1, {}, node.b.getI1Type());
  SmallVector<Tensor> picks;
  while (std::ssize(picks) < k) {
    Tensor left = select(isLeft, keys, neutralElement(best, keys));
    Tensor wins = isLeft & equal(left, reduce(best, left, {-1}));
    Tensor candidates =
        select(wins, ties, neutralElement(ReduceKind::Min, ties));
    picks.push_back(reduce(ReduceKind::Min, candidates, {-1}));
    isLeft = isLeft & notEqual(ties, picks.back());
  }
  return wrapInto(concat(picks, -1), keys.dim(-1));
}

/// The same, by counting the elements that come before each. That takes time in
/// the square of a row's length, but the same few ops for every `k`.
static Tensor pickByCounting(Node &node, const Ranking &ranking, int64_t k) {
  auto [best, keys, ties] = ranking;
  int64_t axis = keys.rank() - 1;
  Tensor own = insertAxis(keys, axis + 1), other = insertAxis(keys, axis);
  node.commonShape(own.shape(), other.shape());
  Tensor beats = best == ReduceKind::Max ? other > own : other < own;
  Tensor isEarlier = insertAxis(ties, axis) < insertAxis(ties, axis + 1);
  Tensor precedes = select(equal(other, own), isEarlier, beats);
  Tensor places = reshape(sum(node.toIntegers(precedes), {-1}), other.shape());
  Tensor found = select(equal(places, node.b.iota({k, 1}, 0)),
                        countAlong(other, axis + 1), 0);
  return removeAxis(sum(found, {-1}), axis + 1);
}

static Tensor lowerTopK(Node &node) {
  constexpr int64_t fewRounds = 8, maxRounds = 128, maxCounted = 4096;
  Tensor input = node.numbers(0);
  int64_t axis = node.axisOf(input, -1), size = input.dim(axis);
  int64_t k = node.opset < 10 ? node.integer("k") : node.knownInteger(1);
  node.require(k >= 0 && k <= size, "cannot take {0} of {1} elements", k, size);
  if (k == 0 || input.size() == 0) {
    Shape empty = withSize(input.shape(), axis, k);
    node.set(1, node.fill(0, empty, node.b.getI64Type()));
    return node.fill(0, empty, input.elementType());
  }
  node.require(k <= maxRounds || size <= maxCounted,
               "takes {0} of {1} elements, and the limit is {2} where there "
               "are more than {3}",
               k, size, maxRounds, maxCounted);

  Tensor x = moveAxis(input, axis, -1);
  Tensor indices = k <= fewRounds || size > maxCounted
                       ? pickInRounds(node, rankRows(node, x), k)
                       : pickByCounting(node, rankRows(node, x), k);
  node.set(1, moveAxis(indices, -1, axis));
  // Unlike a lookup, a masked sum has a gradient that fuses.
  Tensor rows = insertAxis(x, x.rank() - 1),
         picks = insertAxis(indices, x.rank());
  node.commonShape(rows.shape(), picks.shape());
  Tensor values =
      sum(select(equal(picks, countAlong(rows, x.rank())), rows, 0), {-1});
  return moveAxis(reshape(values, indices.shape()), -1, axis);
}

template <BinaryKind kind>
static Tensor lowerRunning(Node &node) {
  Tensor x = node.numbers(0);
  int64_t axis = node.resolveAxis(node.knownInteger(1), x.rank()),
          size = x.dim(axis);
  bool isReversed = node.flag("reverse");
  constexpr bool isSum = kind == BinaryKind::Add;
  auto delay = [&](Tensor values, int64_t distance) {
    if (distance >= size)
      return node.fill(isSum ? 0 : 1, x.shape(), x.elementType());
    auto shift = [&](Tensor y) {
      Shape starts(x.rank(), 0);
      starts[axis] = isReversed ? 0 : distance;
      return pad(slice(y, axis, isReversed ? distance : 0, size - distance),
                 starts, Shape(x.rank(), 1), x.shape());
    };
    if (isSum)
      return shift(values);
    return select(shift(node.fill(1, x.shape(), node.b.getI1Type())),
                  shift(values), 1);
  };
  // Each round doubles the number of terms that an element has taken in.
  Tensor totals = node.flag("exclusive") ? delay(x, 1) : x;
  for (int64_t distance = 1; distance < size; distance *= 2)
    totals = binary(kind, totals, delay(totals, distance));
  return totals;
}

void demi::lower::addReductionRules(Rules &rules) {
  rules.add("ReduceSum", 13, lowerReduce<total>);
  rules.add("ReduceMean", 18, lowerReduce<average>);
  rules.add("ReduceMax", 20, lowerReduce<extreme<ReduceKind::Max>>);
  rules.add("ReduceMin", 20, lowerReduce<extreme<ReduceKind::Min>>);
  rules.add("ReduceProd", 18, lowerReduce<multiplyOut>);
  rules.add("ReduceSumSquare", 18, lowerReduce<sumOfSquares>);
  rules.add("ReduceL1", 18, lowerReduce<normL1>);
  rules.add("ReduceL2", 18, lowerReduce<normL2>);
  rules.add("ReduceLogSum", 18, lowerReduce<logSum>);
  rules.add("ReduceLogSumExp", 18, lowerReduce<logSumExp>);
  rules.add("ArgMax", 13, lowerArgExtreme<ReduceKind::Max>);
  rules.add("ArgMin", 13, lowerArgExtreme<ReduceKind::Min>);
  rules.add("TopK", 24, lowerTopK,
            "`k` is known. Along an axis of more than 4,096, it is at most "
            "128.");
  rules.add("CumSum", 14, lowerRunning<BinaryKind::Add>);
  rules.add("CumProd", 26, lowerRunning<BinaryKind::Mul>);
}
