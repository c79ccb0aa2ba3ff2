//===- Arithmetic.cpp - Pointwise ops on single elements ------------------===//

#include "passes/Lower/Arithmetic.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;

namespace demi::lower {

Element applyUnary(UnaryKind kind, bool isReal, Element x) {
  float real = x.real();
  auto negated = [&] { return applyBinary(BinaryKind::Sub, false, {}, x); };
  switch (kind) {
  case UnaryKind::Neg:
    return isReal ? Element(-real) : negated();
  case UnaryKind::Abs:
    return isReal ? Element(std::abs(real)) : x.integer() < 0 ? negated() : x;
  case UnaryKind::Relu:
    return applyBinary(BinaryKind::Max, isReal, x, {});
  case UnaryKind::Floor:
    return std::floor(real);
  case UnaryKind::Ceil:
    return std::ceil(real);
  case UnaryKind::Round:
    return std::nearbyint(real);
  case UnaryKind::Exp:
    return std::exp(real);
  case UnaryKind::Log:
    return std::log(real);
  case UnaryKind::Sqrt:
    return std::sqrt(real);
  case UnaryKind::Tanh:
    return std::tanh(real);
  case UnaryKind::Sigmoid:
    return 1 / (1 + std::exp(-real));
  case UnaryKind::Erf:
    return std::erf(real);
  case UnaryKind::Sin:
    return std::sin(real);
  case UnaryKind::Cos:
    return std::cos(real);
  case UnaryKind::Not:
    return x.integer() == 0;
  }
  llvm_unreachable("unknown unary kind");
}

static float applyToReals(BinaryKind kind, float lhs, float rhs) {
  switch (kind) {
  case BinaryKind::Add:
    return lhs + rhs;
  case BinaryKind::Sub:
    return lhs - rhs;
  case BinaryKind::Mul:
    return lhs * rhs;
  case BinaryKind::Div:
    return lhs / rhs;
  case BinaryKind::Max:
    return std::isnan(lhs) || lhs > rhs ? lhs : rhs;
  case BinaryKind::Min:
    return std::isnan(lhs) || lhs < rhs ? lhs : rhs;
  case BinaryKind::Pow:
    return std::pow(lhs, rhs);
  default:
    llvm_unreachable("not a function of floats");
  }
}

static int64_t applyToIntegers(BinaryKind kind, int64_t lhs, int64_t rhs) {
  // Unsigned arithmetic wraps.
  auto left = static_cast<uint64_t>(lhs), right = static_cast<uint64_t>(rhs);
  switch (kind) {
  case BinaryKind::Add:
    return static_cast<int64_t>(left + right);
  case BinaryKind::Sub:
    return static_cast<int64_t>(left - right);
  case BinaryKind::Mul:
    return static_cast<int64_t>(left * right);
  case BinaryKind::Div:
    return rhs == 0 ? 0 : rhs == -1 ? static_cast<int64_t>(-left) : lhs / rhs;
  case BinaryKind::Max:
    return std::max(lhs, rhs);
  case BinaryKind::Min:
    return std::min(lhs, rhs);
  case BinaryKind::And:
    return lhs & rhs;
  case BinaryKind::Or:
    return lhs | rhs;
  case BinaryKind::Xor:
    return lhs ^ rhs;
  default:
    llvm_unreachable("not a function of integers");
  }
}

Element applyBinary(BinaryKind kind, bool isReal, Element lhs, Element rhs) {
  if (isReal)
    return applyToReals(kind, lhs.real(), rhs.real());
  return applyToIntegers(kind, lhs.integer(), rhs.integer());
}

Element applyCompare(Predicate predicate, bool isReal, Element lhs,
                     Element rhs) {
  std::partial_ordering order =
      isReal ? lhs.real() <=> rhs.real() : lhs.integer() <=> rhs.integer();
  switch (predicate) {
  case Predicate::Eq:
    return std::is_eq(order);
  case Predicate::Ne:
    return std::is_neq(order);
  case Predicate::Lt:
    return std::is_lt(order);
  case Predicate::Le:
    return std::is_lteq(order);
  case Predicate::Gt:
    return std::is_gt(order);
  case Predicate::Ge:
    return std::is_gteq(order);
  }
  llvm_unreachable("unknown predicate");
}

Element applyCast(Type to, bool isReal, Element x) {
  if (to.isInteger(1))
    return applyCompare(Predicate::Ne, isReal, x, {});
  float real = isReal ? x.real() : static_cast<float>(x.integer());
  if (to.isF32())
    return real;
  if (auto half = dyn_cast<FloatType>(to)) {
    APFloat number(real);
    bool rounded = false;
    number.convert(half.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                   &rounded);
    return number.convertToFloat();
  }
  if (!isReal)
    return x;
  if (std::isnan(real))
    return {};
  return real >= 0x1p63f ? INT64_MAX
                         : static_cast<int64_t>(std::max(real, -0x1p63f));
}

} // namespace demi::lower
