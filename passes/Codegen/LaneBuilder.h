//===- LaneBuilder.h - Arithmetic on scalars and vectors --------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_LANEBUILDER_H
#define DEMI_PASSES_CODEGEN_LANEBUILDER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace demi {

/// Builds a kernel's arithmetic. A value is a vector with an element for each
/// lane, or a scalar if all lanes agree, and an op takes any mixture of the
/// two.
class LaneBuilder : public mlir::ImplicitLocOpBuilder {
public:
  /// For a CPU if `architecture` is 0, and otherwise for that sm_.
  explicit LaneBuilder(mlir::MLIRContext *context, int64_t architecture = 0)
      : ImplicitLocOpBuilder(mlir::UnknownLoc::get(context), context),
        indexType(getI64Type()), architecture(architecture) {}

  bool isGPU() const { return architecture != 0; }
  /// Whether one instruction rounds to BF16, and one takes a maximum that keeps
  /// a NaN.
  bool hasAmpereInstructions() const { return architecture >= 80; }
  /// Of scalar positions.
  mlir::Type getPositionType() const { return indexType; }

  /// `element`, with as many lanes as `like`.
  static mlir::Type typeLike(mlir::Value like, mlir::Type element);
  /// How a tensor's element lies in memory. BF16 is its bits, here as well.
  static mlir::Type storageType(mlir::Type element);

  mlir::Value constant(mlir::TypedAttr value);
  mlir::Value index(int64_t value) {
    return constant(getIntegerAttr(indexType, value));
  }
  /// A scalar with the element type of `like`.
  mlir::Value number(mlir::Value like, double value);
  mlir::Value integer(mlir::Value like, int64_t value);
  /// Repeats `value` in `lanes` lanes, unless it is a vector already.
  mlir::Value spread(mlir::Value value, int64_t lanes);
  /// Spreads the scalars among `values`, if one of them is a vector.
  void unify(llvm::ArrayRef<mlir::Value *> values);

  template <typename Op>
  mlir::Value apply(mlir::Value lhs, mlir::Value rhs) {
    unify({&lhs, &rhs});
    return createOrFold<Op>(lhs, rhs);
  }
  template <typename Op>
  mlir::Value apply(mlir::Value lhs, int64_t rhs) {
    return apply<Op>(lhs, integer(lhs, rhs));
  }
  template <typename Op>
  mlir::Value convert(mlir::Value value, mlir::Type element) {
    return create<Op>(typeLike(value, element), value);
  }
  mlir::Value compare(mlir::arith::CmpIPredicate predicate, mlir::Value lhs,
                      mlir::Value rhs);
  mlir::Value compare(mlir::arith::CmpFPredicate predicate, mlir::Value lhs,
                      mlir::Value rhs);
  mlir::Value select(mlir::Value condition, mlir::Value onTrue,
                     mlir::Value onFalse);

  // Integers. Positions are never negative, so their division is unsigned.
  template <typename Rhs>
  mlir::Value add(mlir::Value lhs, Rhs rhs) {
    return apply<mlir::arith::AddIOp>(lhs, rhs);
  }
  /// A sum of terms that are not negative, which `remainder` can see through.
  mlir::Value offset(mlir::Value lhs, mlir::Value rhs);
  mlir::Value multiply(mlir::Value lhs, int64_t rhs) {
    return apply<mlir::arith::MulIOp>(lhs, rhs);
  }
  mlir::Value divide(mlir::Value lhs, int64_t rhs) {
    return apply<mlir::arith::DivUIOp>(lhs, rhs);
  }
  mlir::Value remainder(mlir::Value lhs, int64_t rhs);
  mlir::Value resize(mlir::Value value, mlir::Type integerType);
  /// A negative index counts from the end, and one still outside is clamped.
  mlir::Value clampIndex(mlir::Value index, int64_t extent);

  // Memory. `element` is the tensor's, and `position` counts such elements. An
  // access `isAligned` if its position is a multiple of its lanes.
  /// A scalar if `lanes` is 0, and otherwise that many adjacent elements. With
  /// a vector for `position`, each lane loads from its own.
  mlir::Value load(mlir::Value buffer, mlir::Type element, mlir::Value position,
                   int64_t lanes, bool isAligned = false);
  /// Lanes that lie `stride` apart. A load for each beats a CPU's gather.
  mlir::Value loadStrided(mlir::Value buffer, mlir::Type element,
                          mlir::Value position, int64_t stride, int64_t lanes);
  void prefetch(mlir::Value buffer, mlir::Type element, mlir::Value position,
                int64_t lanes);
  void store(mlir::Value buffer, mlir::Value position, mlir::Value value,
             bool isAligned = false);

  /// Applies `function` to each lane by itself.
  mlir::Value mapLanes(mlir::Value value,
                       llvm::function_ref<mlir::Value(mlir::Value)> function);

protected:
  mlir::Type indexType;

private:
  unsigned alignmentOf(mlir::Type type, bool isAligned) const;
  mlir::Value address(mlir::Value buffer, mlir::Type stored,
                      mlir::Value position);

  int64_t architecture;
};

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_LANEBUILDER_H
