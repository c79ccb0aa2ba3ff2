//===- CPUMath.cpp - Elementary functions on a CPU ------------------------===//
//
// Each takes about 15 instructions. MLIR's expansions take up to four times as
// many, which makes a GELU far slower than its loads and stores. Literal
// coefficients are minimax fits of the relative error.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/CPUMath.h"

#include "passes/Codegen/Real.h"

#include <numbers>

using namespace mlir;
using namespace demi;
using std::numbers::ln2, std::numbers::log2e;

/// 2 to a whole power from -127, which gives 0, to 128, which gives infinity.
static Real powerOfTwo(Real exponent) {
  constexpr int64_t fractionBits = 23, exponentBias = 127;
  LaneBuilder &b = exponent.b;
  // The sum holds the biased exponent in its lowest bits.
  Value bits = b.convert<arith::BitcastOp>(exponent + (0x1p23 + exponentBias),
                                           b.getI32Type());
  return exponent.with(b.convert<arith::BitcastOp>(
      b.apply<arith::ShLIOp>(bits, fractionBits), b.getF32Type()));
}

Value cpu_math::exp(LaneBuilder &b, Value input) {
  Real x = Real{b, input}.atLeast(-88).atMost(89);
  // Rounding down leaves a factor from 1 to 2, so the power of two overflows
  // and underflows just where the result does.
  Real whole = (x * log2e).apply<math::FloorOp>();
  constexpr double roundedLn2 = std::numbers::ln2_v<float>;
  Real rough = fma(whole, x.number(-roundedLn2), x);
  Real rest = fma(whole, x.number(roundedLn2 - ln2), rough);
  return polynomial(rest, {0.00195797696, 0.00777541706, 0.0419263095,
                           0.166606739, 0.500006258, 0.999999762, 1}) *
         powerOfTwo(whole);
}

/// `x * P(x^2) / Q(x^2)`, for an odd function that rounds to 1 from `reach` on.
static Real saturatingQuotient(Real x, double reach, ArrayRef<double> numerator,
                               ArrayRef<double> denominator) {
  Real square = (x * x).atMost(reach * reach);
  Real quotient =
      x * polynomial(square, numerator) / polynomial(square, denominator);
  return quotient.atLeast(-1).atMost(1);
}

Value cpu_math::tanh(LaneBuilder &b, Value x) {
  return saturatingQuotient(
      {b, x}, /*reach=*/9,
      {1.34198075e-08, 2.06612513e-05, 0.00349899544, 0.133839801, 1},
      {7.80472362e-07, 0.000329103728, 0.0258902032, 0.46717301, 1});
}

Value cpu_math::erf(LaneBuilder &b, Value x) {
  return saturatingQuotient(
      {b, x}, /*reach=*/4,
      {1.90807512e-08, -1.91929848e-06, 0.000143088808, 0.00383319473,
       0.0510460213, 0.203557909, 1.12837923},
      {0.00098146149, 0.0146469269, 0.116488539, 0.513731182, 1});
}
