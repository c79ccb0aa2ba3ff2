//===- Elementwise.cpp - Arithmetic, logic and casts ----------------------===//

#include "passes/Lower/Node.h"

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
  double range = std::ldexp(1, static_cast<int>(type.getWidth()));
  double least = type.isUnsigned() ? 0 : -range / 2;
  Tensor shifted = x - least, rest = shifted - shifted / range * range;
  return select(rest < 0, rest + range, rest) + least;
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
  rules["Abs"] = lowerUnary<UnaryKind::Abs, &Node::numbers>;
  rules["Neg"] = lowerUnary<UnaryKind::Neg, &Node::numbers>;
  rules["Relu"] = lowerUnary<UnaryKind::Relu, &Node::numbers>;
  rules["Not"] = lowerUnary<UnaryKind::Not, &Node::bools>;
  rules["Ceil"] = lowerUnary<UnaryKind::Ceil>;
  rules["Cos"] = lowerUnary<UnaryKind::Cos>;
  rules["Erf"] = lowerUnary<UnaryKind::Erf>;
  rules["Exp"] = lowerUnary<UnaryKind::Exp>;
  rules["Floor"] = lowerUnary<UnaryKind::Floor>;
  rules["Log"] = lowerUnary<UnaryKind::Log>;
  rules["Round"] = lowerUnary<UnaryKind::Round>;
  rules["Sigmoid"] = lowerUnary<UnaryKind::Sigmoid>;
  rules["Sin"] = lowerUnary<UnaryKind::Sin>;
  rules["Sqrt"] = lowerUnary<UnaryKind::Sqrt>;
  rules["Tanh"] = lowerUnary<UnaryKind::Tanh>;
  rules["Reciprocal"] = [](Node &node) { return 1 / node.floats(0); };
  rules["Tan"] = [](Node &node) {
    return unary(UnaryKind::Sin, node.floats(0)) /
           unary(UnaryKind::Cos, node.floats(0));
  };
  rules["Cosh"] = [](Node &node) {
    return (exp(node.floats(0)) + exp(-node.floats(0))) * 0.5;
  };
  // Unlike the difference of exponentials, this keeps its digits near zero.
  rules["Sinh"] = [](Node &node) {
    Tensor x = node.floats(0);
    return tanh(x) * (exp(x) + exp(-x)) * 0.5;
  };
  rules["Sign"] = lowerSign;

  rules["Add"] = rules["Sum"] = lowerBinary<BinaryKind::Add>;
  rules["Sub"] = lowerBinary<BinaryKind::Sub>;
  rules["Mul"] = lowerBinary<BinaryKind::Mul>;
  rules["Div"] = lowerBinary<BinaryKind::Div>;
  rules["Max"] = lowerBinary<BinaryKind::Max>;
  rules["Min"] = lowerBinary<BinaryKind::Min>;
  rules["Mean"] = [](Node &node) {
    return lowerBinary<BinaryKind::Add, &Node::floats>(node) /
           static_cast<double>(node.numInputs());
  };
  rules["Mod"] = lowerMod;
  rules["Pow"] = lowerPow;
  rules["Clip"] = lowerClip;

  rules["And"] = lowerBinary<BinaryKind::And, &Node::bools>;
  rules["Or"] = lowerBinary<BinaryKind::Or, &Node::bools>;
  rules["Xor"] = lowerBinary<BinaryKind::Xor, &Node::bools>;
  rules["Equal"] = lowerEqual;
  rules["Greater"] = lowerCompare<Predicate::Gt>;
  rules["GreaterOrEqual"] = lowerCompare<Predicate::Ge>;
  rules["Less"] = lowerCompare<Predicate::Lt>;
  rules["LessOrEqual"] = lowerCompare<Predicate::Le>;
  rules["IsInf"] = lowerIsInf;
  rules["IsNaN"] = [](Node &node) {
    return notEqual(node.floats(0), node.floats(0));
  };
  rules["Where"] = lowerWhere;

  rules["Cast"] = lowerCast;
  rules["CastLike"] = [](Node &node) {
    return ir::cast(node.any(0), node.any(1).elementType());
  };
}
