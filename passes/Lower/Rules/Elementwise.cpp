//===- Elementwise.cpp - Arithmetic, logic and casts ----------------------===//

#include "passes/Lower/Rules.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

using Accessor = Tensor (Node::*)(size_t) const;

/// The first two inputs, which have one type and broadcast together.
template <Accessor read>
static std::pair<Tensor, Tensor> readPair(Node &node) {
  Tensor lhs = (node.*read)(0), rhs = node.like(1, lhs);
  node.commonShape(lhs.shape(), rhs.shape());
  return {lhs, rhs};
}

template <UnaryKind kind, Accessor read = &Node::floats>
static Tensor lowerUnary(Node &node) {
  return unary(kind, (node.*read)(0));
}

/// Also for the ops that take any number of inputs.
template <BinaryKind kind, Accessor read = &Node::numbers>
static Tensor lowerBinary(Node &node) {
  Tensor result = (node.*read)(0);
  for (size_t i = 1; i < node.numInputs(); ++i) {
    Tensor next = node.like(i, result);
    node.commonShape(result.shape(), next.shape());
    result = binary(kind, result, next);
  }
  return result;
}

template <Predicate predicate>
static Tensor lowerCompare(Node &node) {
  auto [lhs, rhs] = readPair<&Node::numbers>(node);
  return compare(predicate, lhs, rhs);
}

static Tensor lowerEqual(Node &node) {
  auto [lhs, rhs] = readPair<&Node::any>(node);
  if (lhs.elementType().isInteger(1))
    return ~binary(BinaryKind::Xor, lhs, rhs);
  return equal(lhs, rhs);
}

static Tensor raise(Tensor base, uint64_t exponent) {
  if (exponent == 1)
    return base;
  Tensor root = raise(base, exponent / 2);
  return exponent % 2 ? root * root * base : root * root;
}

static Tensor lowerPow(Node &node) {
  Tensor base = node.numbers(0), exponent = node.numbers(1);
  Shape shape = node.commonShape(base.shape(), exponent.shape());
  // Multiplications are exact for integers, and faster for floats.
  constexpr double maxUnrolled = 8, maxUnrolledForIntegers = 64;
  if (std::optional<double> known = node.tryKnowSplat(exponent)) {
    double size = std::abs(*known);
    bool isWhole = size == std::floor(size);
    if (size == 0)
      return node.fill(1, shape, base.elementType());
    if (!isFloat(base) && isWhole && *known > 0 &&
        size <= maxUnrolledForIntegers)
      return broadcast(raise(base, static_cast<uint64_t>(size)), shape);
    if (isFloat(base) && (size == 0.5 || (isWhole && size <= maxUnrolled))) {
      Tensor power =
          isWhole ? raise(base, static_cast<uint64_t>(size)) : sqrt(base);
      return broadcast(*known < 0 ? 1 / power : power, shape);
    }
  }
  Tensor power = pow(node.toFloats(base), node.toFloats(exponent));
  if (!isFloat(base) && !isFloat(exponent))
    power = select(exponent < 0, power, unary(UnaryKind::Round, power));
  return demi::ir::cast(power, base.elementType());
}

static Tensor lowerMod(Node &node) {
  auto [lhs, rhs] = readPair<&Node::numbers>(node);
  Tensor quotient = lhs / rhs;
  if (isFloat(lhs))
    quotient = select(quotient < 0, unary(UnaryKind::Ceil, quotient),
                      unary(UnaryKind::Floor, quotient));
  Tensor rest = lhs - quotient * rhs;
  if (node.flag("fmod"))
    return rest;
  // Without `fmod`, the remainder has the divisor's sign.
  return select(((rest < 0) & (rhs > 0)) | ((rest > 0) & (rhs < 0)), rest + rhs,
                rest);
}

static Tensor lowerSign(Node &node) {
  Tensor x = node.numbers(0);
  Tensor one = node.fill(1, {}, x.elementType());
  return select(x > 0, one,
                select(x < 0, -one, select(equal(x, x), one - one, x)));
}

static Tensor lowerIsInf(Node &node) {
  Tensor x = node.floats(0),
         found = node.fill(0, x.shape(), node.b.getI1Type());
  if (node.flag("detect_positive", true))
    found = found | equal(x, HUGE_VAL);
  if (node.flag("detect_negative", true))
    found = found | equal(x, -HUGE_VAL);
  return found;
}

static Tensor lowerWhere(Node &node) {
  Tensor condition = node.bools(0), onTrue = node.any(1),
         onFalse = node.like(2, onTrue);
  node.commonShape(condition.shape(),
                   node.commonShape(onTrue.shape(), onFalse.shape()));
  return select(condition, onTrue, onFalse);
}

static Tensor lowerClip(Node &node) {
  Tensor x = node.numbers(0);
  auto bound = [&](BinaryKind kind, size_t input, StringRef attribute) {
    if (node.has(input)) {
      Tensor limit = node.like(input, x);
      node.require(limit.size() == 1,
                   "needs one value as its '{0}', not the shape {1}", attribute,
                   describe(limit));
      x = binary(kind, x, reshape(limit, {}));
    } else if (isFloat(x) && node.setting(attribute)) {
      x = binary(kind, x, node.real(attribute, 0));
    }
  };
  bound(BinaryKind::Max, 1, "min");
  bound(BinaryKind::Min, 2, "max");
  return x;
}

/// An integer as a type of fewer than 64 bits would hold it.
static Tensor wrapAround(Tensor x, IntegerType type) {
  int64_t range = int64_t(1) << type.getWidth();
  double least = type.isUnsigned() ? 0 : static_cast<double>(range) / -2;
  return wrapInto(x - least, range) + least;
}

static Tensor lowerCast(Node &node) {
  Tensor x = node.any(0);
  Type declared =
      demi::onnx_ir::getElementType(node.integer("to"), node.b.getContext());
  Type type = getComputeType(declared);
  node.require(type != nullptr, "casts to {0}, which is not supported",
               demi::onnx_ir::getTypeName(declared));
  // The model asks for this rounding, so it stays.
  if (declared.isF16() || declared.isBF16())
    x = demi::ir::cast(node.toFloats(x), declared);
  bool wraps = x.elementType().isInteger(64) &&
               (declared.isInteger(8) || declared.isInteger(16));
  return wraps ? wrapAround(x, llvm::cast<IntegerType>(declared))
               : demi::ir::cast(x, type);
}

void demi::lower::addElementwiseRules(Rules &rules) {
  rules.add("Abs", 13, lowerUnary<UnaryKind::Abs, &Node::numbers>);
  rules.add("Neg", 13, lowerUnary<UnaryKind::Neg, &Node::numbers>);
  rules.add("Relu", 14, lowerUnary<UnaryKind::Relu, &Node::numbers>);
  rules.add("Not", 1, lowerUnary<UnaryKind::Not, &Node::bools>);
  rules.add("Ceil", 13, lowerUnary<UnaryKind::Ceil>);
  rules.add("Erf", 13, lowerUnary<UnaryKind::Erf>);
  rules.add("Exp", 13, lowerUnary<UnaryKind::Exp>);
  rules.add("Floor", 13, lowerUnary<UnaryKind::Floor>);
  rules.add("Log", 13, lowerUnary<UnaryKind::Log>);
  rules.add("Round", 22, lowerUnary<UnaryKind::Round>);
  rules.add("Sigmoid", 13, lowerUnary<UnaryKind::Sigmoid>);
  rules.add("Sqrt", 13, lowerUnary<UnaryKind::Sqrt>);
  rules.add("Tanh", 13, lowerUnary<UnaryKind::Tanh>);
  rules.add("Reciprocal", 13, [](Node &node) { return 1 / node.floats(0); });
  rules.add("Sign", 13, lowerSign);

  rules.add("Add", 14, lowerBinary<BinaryKind::Add>);
  rules.add("Sum", 13, lowerBinary<BinaryKind::Add>);
  rules.add("Sub", 14, lowerBinary<BinaryKind::Sub>);
  rules.add("Mul", 14, lowerBinary<BinaryKind::Mul>);
  rules.add("Div", 14, lowerBinary<BinaryKind::Div>);
  rules.add("Max", 13, lowerBinary<BinaryKind::Max>);
  rules.add("Min", 13, lowerBinary<BinaryKind::Min>);
  rules.add("Mean", 13, [](Node &node) {
    return lowerBinary<BinaryKind::Add, &Node::floats>(node) /
           static_cast<double>(node.numInputs());
  });
  rules.add("Mod", 13, lowerMod);
  rules.add("Pow", 15, lowerPow);
  rules.add("Clip", 13, lowerClip);

  rules.add("And", 7, lowerBinary<BinaryKind::And, &Node::bools>);
  rules.add("Or", 7, lowerBinary<BinaryKind::Or, &Node::bools>);
  rules.add("Xor", 7, lowerBinary<BinaryKind::Xor, &Node::bools>);
  StringRef onBools = "Of booleans.";
  rules.add("BitwiseNot", 18, lowerUnary<UnaryKind::Not, &Node::bools>,
            onBools);
  rules.add("BitwiseAnd", 18, lowerBinary<BinaryKind::And, &Node::bools>,
            onBools);
  rules.add("BitwiseOr", 18, lowerBinary<BinaryKind::Or, &Node::bools>,
            onBools);
  rules.add("BitwiseXor", 18, lowerBinary<BinaryKind::Xor, &Node::bools>,
            onBools);
  rules.add("Equal", 19, lowerEqual);
  rules.add("Greater", 13, lowerCompare<Predicate::Gt>);
  rules.add("GreaterOrEqual", 16, lowerCompare<Predicate::Ge>);
  rules.add("Less", 13, lowerCompare<Predicate::Lt>);
  rules.add("LessOrEqual", 16, lowerCompare<Predicate::Le>);
  rules.add("IsInf", 20, lowerIsInf);
  rules.add("IsNaN", 20, [](Node &node) {
    return notEqual(node.floats(0), node.floats(0));
  });
  rules.add("Where", 16, lowerWhere);

  rules.add("Cast", 25, lowerCast);
  rules.add("CastLike", 25, [](Node &node) {
    return ir::cast(node.any(0), node.any(1).elementType());
  });
}
