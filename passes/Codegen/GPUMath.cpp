//===- GPUMath.cpp - Elementary functions on a GPU ------------------------===//
//
// An H100 has time for about ten instructions for each byte that it moves, so a
// GELU between half tensors is bound by memory only if its erf takes about 20.
// Literal coefficients are minimax fits, good to a unit in the last place.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/GPUMath.h"

#include "passes/Codegen/Real.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace demi;
using enum arith::CmpFPredicate;
using std::numbers::ln2, std::numbers::log2e, std::numbers::pi;

static Real series(Real x, int terms, function_ref<double(int)> coefficient) {
  return polynomial(
      x, llvm::map_to_vector(llvm::reverse(llvm::seq(terms)), coefficient));
}

static Real callPerLane(StringRef intrinsic, Real x) {
  return x.with(x.b.mapLanes(x, [&](Value lane) -> Value {
    return x.b
        .create<LLVM::CallIntrinsicOp>(lane.getType(),
                                       x.b.getStringAttr(intrinsic), lane)
        .getResult(0);
  }));
}

static Real quickExp2(Real x) {
  return callPerLane("llvm.nvvm.ex2.approx.ftz.f", x);
}

Value gpu_math::exp(LaneBuilder &b, Value input) {
  Real x = Real{b, input}.atLeast(-104), scaled = x * log2e;
  // What the rounding of `scaled` lost, to first order. The bound is for the
  // NaN that an infinite `scaled` leaves here.
  Real correction = fma(scaled, x.number(-ln2), x) + 1;
  return quickExp2(scaled) * correction.apply<arith::MaxNumFOp>(x.number(0.5));
}

Value gpu_math::tanh(LaneBuilder &b, Value input) {
  Real x{b, input};
  Real near = x * polynomial(x * x, {0.0171344956, -0.0529858602, 0.133247766,
                                     -0.333330693, 0.999999987});
  Real inverse =
      callPerLane("llvm.nvvm.rcp.approx.ftz.f", quickExp2(x * (2 * log2e)) + 1);
  Real far = fma(inverse, x.number(-2), x.number(1));
  return near.unless(x.abs().is(OGE, 0.5), far);
}

Value gpu_math::erf(LaneBuilder &b, Value input) {
  Real x{b, input}, size = x.abs();
  Real near =
      x * polynomial(x * x, {-0.000620309562, 0.00503215466, -0.0267914478,
                             0.11282455, -0.376125504, 1.12837916});
  // This fits log2(erfc) up to 4, and only falls beyond.
  Real logarithm =
      polynomial(size, {-0.00185864641, 0.0228779935, -0.132628951,
                        -0.937139261, -1.61728348, -0.00238439109});
  Real far = (x.number(1) - quickExp2(logarithm)).apply<math::CopySignOp>(x);
  return near.unless(size.is(OGE, 0.875), far);
}

static double inverseFactorial(int n) { return 1 / std::tgamma(n + 1); }

/// `sin(pi * x)`.
static Real sinOfHalfTurns(Real x) {
  Real whole = x.round(), angle = (x - whole) * pi;
  Real sine = angle * series(-(angle * angle), 7,
                             [](int i) { return inverseFactorial(2 * i + 1); });
  return (-sine).unless((whole * 0.5).isWhole(), sine);
}

Value gpu_math::sin(LaneBuilder &b, Value x) {
  return sinOfHalfTurns(Real{b, x}.widen() * (1 / pi)).narrow();
}

Value gpu_math::cos(LaneBuilder &b, Value x) {
  return sinOfHalfTurns(Real{b, x}.widen() * (1 / pi) + 0.5).narrow();
}

static constexpr int64_t fractionBits = 52, exponentBias = 1023;

/// 2 to a whole power.
static Real powerOfTwo(Real exponent) {
  LaneBuilder &b = exponent.b;
  // The sum holds the biased exponent in its lowest bits.
  Value bits = b.convert<arith::BitcastOp>(exponent + (0x1p52 + exponentBias),
                                           b.getI64Type());
  return exponent.with(b.convert<arith::BitcastOp>(
      b.apply<arith::ShLIOp>(bits, fractionBits), b.getF64Type()));
}

/// Of an FP32 that is not negative, widened.
static Real preciseLog2(Real x) {
  LaneBuilder &b = x.b;
  Value bits =
      b.convert<arith::BitcastOp>(x * std::numbers::sqrt2, b.getI64Type());
  Real exponent = x.with(b.convert<arith::SIToFPOp>(
      b.add(b.apply<arith::ShRUIOp>(bits, fractionBits), -exponentBias),
      b.getF64Type()));
  Real fraction = x * powerOfTwo(-exponent);
  Real s = (fraction + -1) / (fraction + 1);
  Real sum = series(s * s, 7, [](int i) { return 2 * log2e / (2 * i + 1); });
  return fma(s, sum, exponent)
      .unless(x.is(OEQ, 0), -INFINITY)
      .unless(x.is(OEQ, INFINITY), x);
}

static Real preciseExp2(Real input) {
  Real x =
      input.unless(input.is(OLT, -200), -200).unless(input.is(OGT, 200), 200);
  Real whole = x.round();
  return series((x - whole) * ln2, 10, inverseFactorial) * powerOfTwo(whole);
}

Value gpu_math::pow(LaneBuilder &b, Value base, Value exponent) {
  b.unify({&base, &exponent});
  Real x{b, base}, y{b, exponent};
  auto both = [&](Value p, Value q) { return b.apply<arith::AndIOp>(p, q); };
  auto negated = [&](Value p) { return b.apply<arith::XOrIOp>(p, 1); };
  Real size = preciseExp2(preciseLog2(x.abs().widen()) * y.widen()).narrow();
  Value isOdd = both(y.isWhole(), negated((y * 0.5).isWhole()));
  Value isComplex =
      both(both(x.is(OLT, 0), x.is(OGT, -INFINITY)), negated(y.isWhole()));
  return size.unless(isOdd, size.apply<math::CopySignOp>(x))
      .unless(isComplex, NAN)
      .unless(both(x.is(OEQ, -1), y.abs().is(OEQ, INFINITY)), 1)
      .unless(x.is(OEQ, 1), 1)
      .unless(y.is(OEQ, 0), 1);
}
