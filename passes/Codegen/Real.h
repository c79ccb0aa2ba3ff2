//===- Real.h - Formulas on the lanes of a kernel ---------------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_REAL_H
#define DEMI_PASSES_CODEGEN_REAL_H

#include "passes/Codegen/LaneBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace demi {

/// A float in each lane, for writing formulas.
struct Real {
  using enum mlir::arith::CmpFPredicate;

  LaneBuilder &b;
  mlir::Value value;

  operator mlir::Value() const { return value; }
  Real with(mlir::Value other) const { return {b, other}; }
  Real number(double x) const { return with(b.number(value, x)); }

  template <typename Op>
  Real apply() const {
    return with(b.create<Op>(value));
  }
  template <typename Op>
  Real apply(mlir::Value rhs) const {
    return with(b.apply<Op>(value, rhs));
  }
  Real operator+(Real rhs) const { return apply<mlir::arith::AddFOp>(rhs); }
  Real operator-(Real rhs) const { return apply<mlir::arith::SubFOp>(rhs); }
  Real operator*(Real rhs) const { return apply<mlir::arith::MulFOp>(rhs); }
  Real operator/(Real rhs) const { return apply<mlir::arith::DivFOp>(rhs); }
  Real operator+(double rhs) const { return *this + number(rhs); }
  Real operator*(double rhs) const { return *this * number(rhs); }
  Real operator-() const { return apply<mlir::arith::NegFOp>(); }
  Real abs() const { return apply<mlir::math::AbsFOp>(); }
  Real round() const { return apply<mlir::math::RoundEvenOp>(); }
  Real widen() const {
    return with(b.convert<mlir::arith::ExtFOp>(value, b.getF64Type()));
  }
  Real narrow() const {
    return with(b.convert<mlir::arith::TruncFOp>(value, b.getF32Type()));
  }

  mlir::Value is(mlir::arith::CmpFPredicate predicate, double rhs) const {
    return b.compare(predicate, value, number(rhs));
  }
  mlir::Value isWhole() const { return b.compare(OEQ, value, round()); }
  /// `other` where `condition` holds.
  Real unless(mlir::Value condition, Real other) const {
    return with(b.select(condition, other, value));
  }
  Real unless(mlir::Value condition, double other) const {
    return unless(condition, number(other));
  }
  /// Both bounds keep a NaN.
  Real atMost(double bound) const { return unless(is(OGT, bound), bound); }
  Real atLeast(double bound) const {
    return b.hasAmpereInstructions()
               ? apply<mlir::arith::MaximumFOp>(number(bound))
               : unless(is(OLT, bound), bound);
  }
};

inline Real fma(Real x, Real y, Real z) {
  x.b.unify({&x.value, &y.value, &z.value});
  return x.with(x.b.create<mlir::math::FmaOp>(x, y, z));
}

/// The highest power comes first.
inline Real polynomial(Real x, llvm::ArrayRef<double> coefficients) {
  mlir::Value sum = x.number(coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = fma(x.with(sum), x, x.number(coefficient));
  return x.with(sum);
}

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_REAL_H
