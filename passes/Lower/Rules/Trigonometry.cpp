//===- Trigonometry.cpp - Circular and hyperbolic functions ---------------===//
//
// Each branch of a select sees only values that it is finite for, because its
// zero gradient times an infinity would be a NaN.
//
//===----------------------------------------------------------------------===//

#include "passes/Lower/Rules.h"

#include <numbers>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

static Tensor sine(Tensor x) { return unary(UnaryKind::Sin, x); }
static Tensor cosine(Tensor x) { return unary(UnaryKind::Cos, x); }
static Tensor tangent(Tensor x) { return sine(x) / cosine(x); }
static Tensor hyperbolicCosine(Tensor x) { return (exp(x) + exp(-x)) * 0.5; }
/// Unlike the difference of exponentials, this keeps its digits near zero.
static Tensor hyperbolicSine(Tensor x) { return tanh(x) * hyperbolicCosine(x); }

/// Up to here, just above tan(pi / 8), `oddSeries` has all of FP32's digits.
static constexpr double seriesBound = 0.42;

/// x (1 + s / 3 + s^2 / 5 + ...): atanh for s = x^2, and atan for s = -x^2.
static Tensor oddSeries(Tensor x, Tensor s) {
  Tensor tail = s * (1.0 / 19);
  for (int power = 17; power > 1; power -= 2)
    tail = s * (tail + 1.0 / power);
  return x + x * tail;
}

/// atan(x), for x from -1 to 1, as twice the angle's half.
static Tensor smallArcTangent(Tensor x) {
  Tensor half = x / (sqrt(x * x + 1) + 1);
  return oddSeries(half, -(half * half)) * 2;
}

static Tensor arcTangent(Tensor x) {
  constexpr double right = std::numbers::pi / 2;
  Tensor isSteep = abs(x) > 1;
  Tensor angle =
      smallArcTangent(select(isSteep, -1 / select(isSteep, x, 1), x));
  return angle + select(isSteep, select(x < 0, -right, right), 0);
}

static Tensor arcSine(Tensor x) {
  return smallArcTangent(x / (sqrt((1 - x) * (1 + x)) + 1)) * 2;
}
static Tensor arcCosine(Tensor x) {
  return arcTangent(sqrt((1 - x) / (1 + x))) * 2;
}

static Tensor areaTangent(Tensor x) {
  Tensor isSmall = abs(x) < seriesBound, small = select(isSmall, x, 0);
  return select(isSmall, oddSeries(small, small * small),
                log((1 + x) / (1 - x)) * 0.5);
}

static Tensor areaSine(Tensor x) {
  Tensor isSmall = abs(x) < seriesBound, small = select(isSmall, x, 0);
  Tensor ratio = small / sqrt(small * small + 1);
  // The square of a large x would overflow, and that of its reciprocal does
  // not.
  Tensor large = select(isSmall, 1, abs(x)), inverse = 1 / large;
  Tensor area = log(large) + log(sqrt(inverse * inverse + 1) + 1);
  return select(isSmall, oddSeries(ratio, ratio * ratio),
                select(x < 0, -area, area));
}
static Tensor areaCosine(Tensor x) { return areaSine(sqrt((x - 1) * 0.5)) * 2; }

template <Tensor (*function)(Tensor)>
static Tensor lowerFunction(Node &node) {
  return function(node.floats(0));
}

void demi::lower::addTrigonometryRules(Rules &rules) {
  rules.add("Sin", 22, lowerFunction<sine>);
  rules.add("Cos", 22, lowerFunction<cosine>);
  rules.add("Tan", 22, lowerFunction<tangent>);
  rules.add("Sinh", 22, lowerFunction<hyperbolicSine>);
  rules.add("Cosh", 22, lowerFunction<hyperbolicCosine>);
  rules.add("Asin", 22, lowerFunction<arcSine>);
  rules.add("Acos", 22, lowerFunction<arcCosine>);
  rules.add("Atan", 22, lowerFunction<arcTangent>);
  rules.add("Asinh", 22, lowerFunction<areaSine>);
  rules.add("Acosh", 22, lowerFunction<areaCosine>);
  rules.add("Atanh", 22, lowerFunction<areaTangent>);
}
