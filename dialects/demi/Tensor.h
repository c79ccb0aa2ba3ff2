//===- Tensor.h - Writing demi ops as formulas ------------------*- C++ -*-===//
//
// Lowerings, gradient rules and optimizers read best as mathematics:
//
//   Tensor centered = x - mean(x, {-1});
//
// Operands broadcast by NumPy's rule, and a number takes the type of its
// partner. Callers check what comes from users: these functions assume that
// shapes and types fit.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_DIALECTS_DEMI_TENSOR_H
#define DEMI_DIALECTS_DEMI_TENSOR_H

#include "dialects/demi/Ops.h"

#include "mlir/IR/Builders.h"

namespace demi::ir {

class TensorBuilder;

/// A value, and the builder that adds the ops which use it.
class Tensor {
public:
  Tensor() = default;
  Tensor(TensorBuilder &builder, mlir::Value value)
      : owner(&builder), result(value) {}

  operator mlir::Value() const { return result; }
  explicit operator bool() const { return result != nullptr; }
  mlir::Value value() const { return result; }
  TensorBuilder &builder() const { return *owner; }

  mlir::RankedTensorType type() const { return typeOf(result); }
  mlir::Type elementType() const { return elementTypeOf(result); }
  llvm::ArrayRef<int64_t> shape() const { return shapeOf(result); }
  int64_t rank() const { return type().getRank(); }
  int64_t size() const { return sizeOf(result); }
  /// A negative axis counts from the end.
  int64_t dim(int64_t axis) const {
    return shape()[axis < 0 ? axis + rank() : axis];
  }

private:
  TensorBuilder *owner = nullptr;
  mlir::Value result;
};

class TensorBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Builds before `op`, at its location.
  explicit TensorBuilder(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Tensor wrap(mlir::Value value) { return {*this, value}; }

  /// Adds an op with one result, unless it folds.
  template <typename Op, typename... Args>
  Tensor make(Args &&...args) {
    return wrap(createOrFold<Op>(std::forward<Args>(args)...));
  }

  Tensor constant(mlir::ElementsAttr value);
  Tensor splat(double value, mlir::RankedTensorType type);
  /// An FP32 tensor of rank 0.
  Tensor scalar(double value);
  Tensor iota(llvm::ArrayRef<int64_t> shape, int64_t axis);
  Tensor read(VariableOp variable);
  void write(VariableOp variable, mlir::Value value);
};

/// An operand of a formula: a tensor or a number.
struct Term {
  Term(Tensor tensor) : tensor(tensor) {}
  Term(double number) : number(number) {}
  Tensor tensor;
  double number = 0;
};

/// The shape that NumPy's rule gives, if there is one.
std::optional<Shape> broadcastShapes(llvm::ArrayRef<int64_t> lhs,
                                     llvm::ArrayRef<int64_t> rhs);

// Pointwise ops. At least one term of each call is a tensor.
Tensor unary(UnaryKind kind, Tensor x);
Tensor binary(BinaryKind kind, Term lhs, Term rhs);
Tensor compare(Predicate predicate, Term lhs, Term rhs);
/// Gives FP32 if both choices are numbers.
Tensor select(Tensor condition, Term onTrue, Term onFalse);
Tensor cast(Tensor x, mlir::Type elementType);
/// A cast that later passes may move or drop.
Tensor plannedCast(Tensor x, mlir::Type elementType);

inline Tensor operator+(Term a, Term b) {
  return binary(BinaryKind::Add, a, b);
}
inline Tensor operator-(Term a, Term b) {
  return binary(BinaryKind::Sub, a, b);
}
inline Tensor operator*(Term a, Term b) {
  return binary(BinaryKind::Mul, a, b);
}
inline Tensor operator/(Term a, Term b) {
  return binary(BinaryKind::Div, a, b);
}
inline Tensor operator&(Term a, Term b) {
  return binary(BinaryKind::And, a, b);
}
inline Tensor operator|(Term a, Term b) { return binary(BinaryKind::Or, a, b); }
inline Tensor operator<(Term a, Term b) { return compare(Predicate::Lt, a, b); }
inline Tensor operator<=(Term a, Term b) {
  return compare(Predicate::Le, a, b);
}
inline Tensor operator>(Term a, Term b) { return compare(Predicate::Gt, a, b); }
inline Tensor operator>=(Term a, Term b) {
  return compare(Predicate::Ge, a, b);
}
inline Tensor operator-(Tensor x) { return unary(UnaryKind::Neg, x); }
inline Tensor operator~(Tensor x) { return unary(UnaryKind::Not, x); }
inline Tensor equal(Term a, Term b) { return compare(Predicate::Eq, a, b); }
inline Tensor notEqual(Term a, Term b) { return compare(Predicate::Ne, a, b); }
inline Tensor maximum(Term a, Term b) { return binary(BinaryKind::Max, a, b); }
inline Tensor minimum(Term a, Term b) { return binary(BinaryKind::Min, a, b); }
inline Tensor pow(Term a, Term b) { return binary(BinaryKind::Pow, a, b); }
inline Tensor abs(Tensor x) { return unary(UnaryKind::Abs, x); }
inline Tensor exp(Tensor x) { return unary(UnaryKind::Exp, x); }
inline Tensor log(Tensor x) { return unary(UnaryKind::Log, x); }
inline Tensor sqrt(Tensor x) { return unary(UnaryKind::Sqrt, x); }
inline Tensor tanh(Tensor x) { return unary(UnaryKind::Tanh, x); }
inline Tensor erf(Tensor x) { return unary(UnaryKind::Erf, x); }
inline Tensor sigmoid(Tensor x) { return unary(UnaryKind::Sigmoid, x); }

// Views. Here and below, a negative axis counts from the end.
Tensor reshape(Tensor x, llvm::ArrayRef<int64_t> shape);
/// Adds leading axes where `shape` has more.
Tensor broadcast(Tensor x, llvm::ArrayRef<int64_t> shape);
Tensor transpose(Tensor x, llvm::ArrayRef<int64_t> permutation);
/// Moves one axis, and keeps the order of the others.
Tensor moveAxis(Tensor x, int64_t from, int64_t to);
Tensor slice(Tensor x, llvm::ArrayRef<int64_t> starts,
             llvm::ArrayRef<int64_t> steps, llvm::ArrayRef<int64_t> shape);
/// `count` consecutive positions along one axis.
Tensor slice(Tensor x, int64_t axis, int64_t start, int64_t count);
Tensor pad(Tensor x, llvm::ArrayRef<int64_t> starts,
           llvm::ArrayRef<int64_t> steps, llvm::ArrayRef<int64_t> shape);
Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);
Tensor gather(Tensor x, Tensor indices, int64_t axis);

// Reductions, which keep the rank.
Tensor reduce(ReduceKind kind, Tensor x, llvm::ArrayRef<int64_t> axes);
inline Tensor sum(Tensor x, llvm::ArrayRef<int64_t> axes) {
  return reduce(ReduceKind::Sum, x, axes);
}
Tensor mean(Tensor x, llvm::ArrayRef<int64_t> axes);
/// Reduces every axis, to rank 0.
Tensor reduceAll(ReduceKind kind, Tensor x);

/// The operands have one rank, at least 2, and the same batch axes.
Tensor matmul(Tensor lhs, Tensor rhs, bool transposeLhs = false,
              bool transposeRhs = false);

} // namespace demi::ir

#endif // DEMI_DIALECTS_DEMI_TENSOR_H
