//===- Sources.cpp - Tensors made from attributes and shapes --------------===//

#include "passes/Lower/Rules.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

static Attribute readConstant(Node &node) {
  for (StringRef name :
       {"value", "sparse_value", "value_string", "value_strings"})
    if (Attribute tensor = node.setting(name))
      return tensor;
  auto tensor = [&](ArrayRef<int64_t> shape, Type element, auto values) {
    return DenseElementsAttr::get(RankedTensorType::get(shape, element),
                                  values);
  };
  Type integer = node.b.getI64Type(), real = node.b.getF32Type();
  if (node.setting("value_int"))
    return tensor({}, integer, node.integer("value_int"));
  if (node.setting("value_float"))
    return tensor({}, real, node.real("value_float", 0));
  if (std::optional<Shape> values = node.list("value_ints"))
    return tensor(std::ssize(*values), integer, ArrayRef(*values));
  if (node.setting("value_floats")) {
    ArrayRef<float> values = node.reals("value_floats");
    return tensor(std::ssize(values), real, values);
  }
  node.refuse("lacks its attribute 'value'");
}

static Tensor lowerConstant(Node &node) {
  node.set(0, node.function.bindConstant(readConstant(node)));
  return {};
}

static Tensor lowerConstantOfShape(Node &node) {
  Shape shape = node.knownIntegers(0);
  checkShape(shape);
  if (!node.setting("value"))
    return node.fill(0, shape, node.b.getF32Type());
  ElementsAttr value = toComputeType(node.setting("value"));
  node.require(value && value.getNumElements() == 1,
               "needs one number as its 'value'");
  return broadcast(reshape(node.b.constant(value), {}), shape);
}

/// Python's rule for the bound of a slice.
static int64_t clampBound(int64_t bound, int64_t size) {
  return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
}

static Tensor lowerShape(Node &node) {
  Tensor x = node.any(0);
  int64_t start = clampBound(node.integer("start", 0), x.rank());
  int64_t end = clampBound(node.integer("end", x.rank()), x.rank());
  return node.constant(
      x.shape().take_front(end).drop_front(std::min(start, end)));
}

static Tensor lowerRange(Node &node) {
  Tensor first = node.numbers(0), delta = node.like(2, first);
  double start = node.knownNumber(0), limit = node.knownNumber(1),
         step = node.knownNumber(2);
  double count = std::ceil((limit - start) / step);
  // Exporters and runtimes count in the type of the inputs.
  if (isFloat(first))
    count =
        std::ceil(static_cast<float>(limit - start) / static_cast<float>(step));
  node.require(step != 0 && count < 0x1p62,
               "has no end: it counts from {0} to {1} by {2}", start, limit,
               step);
  Shape shape = {static_cast<int64_t>(std::max(count, 0.0))};
  checkShape(shape);
  return demi::ir::cast(node.b.iota(shape, 0), first.elementType()) *
             reshape(delta, {}) +
         reshape(first, {});
}

/// How far each element of a matrix lies above the main diagonal.
static Tensor diagonals(Node &node, Tensor x) {
  return node.b.iota({1, x.dim(-1)}, 1) - node.b.iota({x.dim(-2), 1}, 0);
}

static Tensor lowerEyeLike(Node &node) {
  Tensor x = node.any(0);
  node.require(x.rank() == 2, "needs a matrix, not the shape {0}", describe(x));
  Type type = node.computeType("dtype", x.elementType());
  return demi::ir::cast(
      equal(diagonals(node, x), node.constant(node.integer("k", 0), {})), type);
}

static Tensor lowerTrilu(Node &node) {
  Tensor x = node.any(0);
  node.require(x.rank() >= 2, "needs matrices, not the shape {0}", describe(x));
  Tensor k = node.has(1) ? node.integers(1) : node.constant(0, {});
  node.require(k.size() == 1, "needs one value as input 1, not the shape {0}",
               describe(k));
  Predicate keeps = node.flag("upper", true) ? Predicate::Ge : Predicate::Le;
  return select(compare(keeps, diagonals(node, x), reshape(k, {})), x, 0);
}

static Tensor lowerOneHot(Node &node) {
  Tensor indices = node.toIntegers(node.numbers(0)), values = node.any(2);
  double depth = std::trunc(node.knownNumber(1));
  node.require(depth >= 1 && depth < 0x1p62, "has the depth {0}", depth);
  node.requireShape(values, {2}, "values");
  int64_t axis = node.resolveAxis(node.integer("axis", -1), indices.rank() + 1);
  if (node.opset >= 11)
    indices = select(indices < 0, indices + depth, indices);
  indices = insertAxis(indices, axis);
  Shape classes(indices.rank(), 1);
  classes[axis] = static_cast<int64_t>(depth);
  node.commonShape(indices.shape(), classes);
  return select(equal(indices, node.b.iota(classes, axis)),
                slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

void demi::lower::addSourceRules(Rules &rules) {
  rules.add("Constant", 25, lowerConstant);
  rules.add("ConstantOfShape", 25, lowerConstantOfShape);
  rules.add("Shape", 25, lowerShape);
  rules.add("Size", 25,
            [](Node &node) { return node.constant(node.any(0).size(), {}); });
  rules.add("Range", 27, lowerRange);
  rules.add("EyeLike", 22, lowerEyeLike);
  rules.add("Trilu", 14, lowerTrilu);
  rules.add("OneHot", 11, lowerOneHot);
}
