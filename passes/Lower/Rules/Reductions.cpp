//===- Reductions.cpp - Reductions and running sums -----------------------===//

#include "passes/Lower/Node.h"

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
  bool isMax = kind == ReduceKind::Max;
  if (isFloat(x))
    return node.fill(isMax ? -HUGE_VAL : HUGE_VAL, keptShape(x, axes),
                     x.elementType());
  return broadcast(node.constant(isMax ? INT64_MIN : INT64_MAX, {}),
                   keptShape(x, axes));
}

/// A tree of multiplications, whose gradient is right where a factor is zero.
static Tensor multiplyOut(Node &node, Tensor x, Axes axes) {
  if (x.size() == 0)
    return node.fill(1, keptShape(x, axes), x.elementType());
  for (int64_t axis : axes)
    while (x.dim(axis) > 1) {
      int64_t half = x.dim(axis) / 2;
      Tensor pairs = slice(x, axis, 0, half) * slice(x, axis, half, half);
      x = x.dim(axis) % 2 ? concat({pairs, slice(x, axis, 2 * half, 1)}, axis)
                          : pairs;
    }
  return x;
}

static Tensor sumOfSquares(Node &node, Tensor x, Axes axes) {
  return total(node, x * x, axes);
}
static Tensor normL1(Node &node, Tensor x, Axes axes) {
  return total(node, abs(x), axes);
}

/// The gradient at zero is zero, as in PyTorch, and not the root's infinity.
static Tensor normL2(Node &node, Tensor x, Axes axes) {
  Tensor squares = sumOfSquares(node, node.toFloats(x), axes),
         isZero = equal(squares, 0);
  return select(isZero, 0, sqrt(select(isZero, 1, squares)));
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
  Tensor wins = equal(x, reduce(kind, x, axis)) | notEqual(x, x),
         positions = node.b.iota(x.shape(), axis);
  Tensor found =
      node.flag("select_last_index")
          ? reduce(ReduceKind::Max, select(wins, positions, 0), axis)
          : reduce(ReduceKind::Min,
                   select(wins, positions, static_cast<double>(x.dim(axis))),
                   axis);
  return dropAxes(node, found, axis);
}

template <Tensor (*reduction)(Node &, Tensor, Axes)>
static Tensor lowerGlobalPool(Node &node) {
  // Channels-last like every pooling, so that the transposes before it cancel.
  Tensor x = moveAxis(node.data(0, 2), 1, -1);
  return moveAxis(
      reduction(node, x, llvm::to_vector(llvm::seq<int64_t>(1, x.rank() - 1))),
      -1, 1);
}

static Tensor lowerCumSum(Node &node) {
  Tensor x = node.numbers(0);
  int64_t axis = node.resolveAxis(node.knownInteger(1), x.rank()),
          size = x.dim(axis);
  bool isReversed = node.flag("reverse");
  auto delay = [&](Tensor values, int64_t distance) {
    if (distance >= size)
      return node.fill(0, x.shape(), x.elementType());
    Shape starts(x.rank(), 0);
    starts[axis] = isReversed ? 0 : distance;
    return pad(slice(values, axis, isReversed ? distance : 0, size - distance),
               starts, Shape(x.rank(), 1), x.shape());
  };
  // Each round doubles the number of terms that an element has summed.
  Tensor sums = node.flag("exclusive") ? delay(x, 1) : x;
  for (int64_t distance = 1; distance < size; distance *= 2)
    sums = sums + delay(sums, distance);
  return sums;
}

void demi::lower::addReductionRules(Rules &rules) {
  rules["ReduceSum"] = lowerReduce<total>;
  rules["ReduceMean"] = lowerReduce<average>;
  rules["ReduceMax"] = lowerReduce<extreme<ReduceKind::Max>>;
  rules["ReduceMin"] = lowerReduce<extreme<ReduceKind::Min>>;
  rules["ReduceProd"] = lowerReduce<multiplyOut>;
  rules["ReduceSumSquare"] = lowerReduce<sumOfSquares>;
  rules["ReduceL1"] = lowerReduce<normL1>;
  rules["ReduceL2"] = lowerReduce<normL2>;
  rules["ReduceLogSum"] = lowerReduce<logSum>;
  rules["ReduceLogSumExp"] = lowerReduce<logSumExp>;
  rules["ArgMax"] = lowerArgExtreme<ReduceKind::Max>;
  rules["ArgMin"] = lowerArgExtreme<ReduceKind::Min>;
  rules["GlobalAveragePool"] = lowerGlobalPool<average>;
  rules["GlobalMaxPool"] = lowerGlobalPool<extreme<ReduceKind::Max>>;
  rules["CumSum"] = lowerCumSum;
}
