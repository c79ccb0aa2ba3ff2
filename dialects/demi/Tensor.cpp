//===- Tensor.cpp - Writing demi ops as formulas --------------------------===//

#include "dialects/demi/Tensor.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace demi::ir {

static int64_t resolveAxis(Tensor x, int64_t axis) {
  return axis < 0 ? axis + x.rank() : axis;
}

Tensor TensorBuilder::constant(ElementsAttr value) {
  return wrap(create<ConstantOp>(value));
}

Tensor TensorBuilder::splat(double value, RankedTensorType type) {
  Type element = type.getElementType();
  Attribute number;
  if (isa<FloatType>(element))
    number = getFloatAttr(element, value);
  else if (element.isInteger(1))
    number = getBoolAttr(value != 0);
  else
    number = getIntegerAttr(element, static_cast<int64_t>(value));
  return constant(DenseElementsAttr::get(type, number));
}

Tensor TensorBuilder::scalar(double value) {
  return splat(value, RankedTensorType::get({}, getF32Type()));
}

Tensor TensorBuilder::iota(ArrayRef<int64_t> shape, int64_t axis) {
  return make<IotaOp>(RankedTensorType::get(shape, getI64Type()),
                      axis < 0 ? axis + std::ssize(shape) : axis);
}

Tensor TensorBuilder::read(VariableOp variable) {
  return make<ReadOp>(variable.getType(), variable.getSymName());
}

void TensorBuilder::write(VariableOp variable, Value value) {
  create<WriteOp>(variable.getSymName(), value);
}

std::optional<Shape> broadcastShapes(ArrayRef<int64_t> lhs,
                                     ArrayRef<int64_t> rhs) {
  if (lhs.size() < rhs.size())
    std::swap(lhs, rhs);
  Shape shape(lhs);
  for (auto [dim, other] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(rhs))) {
    if (dim == 1)
      dim = other;
    else if (other != 1 && other != dim)
      return std::nullopt;
  }
  return shape;
}

/// Makes tensors of one shape out of terms. Numbers get the element type of
/// the first tensor among `terms`, or else FP32.
static SmallVector<Tensor, 2> unify(ArrayRef<Term> terms, TensorBuilder &b,
                                    ArrayRef<int64_t> atLeast = {}) {
  Shape shape(atLeast);
  Type element = b.getF32Type();
  for (const Term &term : llvm::reverse(terms)) {
    if (!term.tensor)
      continue;
    shape = broadcastShapes(shape, term.tensor.shape()).value();
    element = term.tensor.elementType();
  }
  return llvm::map_to_vector<2>(terms, [&](const Term &term) {
    return term.tensor
               ? broadcast(term.tensor, shape)
               : b.splat(term.number, RankedTensorType::get(shape, element));
  });
}

static TensorBuilder &builderOf(const Term &lhs, const Term &rhs) {
  return (lhs.tensor ? lhs : rhs).tensor.builder();
}

Tensor unary(UnaryKind kind, Tensor x) {
  return x.builder().make<UnaryOp>(kind, x.value());
}

Tensor binary(BinaryKind kind, Term lhs, Term rhs) {
  TensorBuilder &b = builderOf(lhs, rhs);
  auto operands = unify({lhs, rhs}, b);
  return b.make<BinaryOp>(kind, operands[0].value(), operands[1].value());
}

Tensor compare(Predicate predicate, Term lhs, Term rhs) {
  TensorBuilder &b = builderOf(lhs, rhs);
  auto operands = unify({lhs, rhs}, b);
  return b.make<CompareOp>(predicate, operands[0].value(), operands[1].value());
}

Tensor select(Tensor condition, Term onTrue, Term onFalse) {
  TensorBuilder &b = condition.builder();
  auto choices = unify({onTrue, onFalse}, b, condition.shape());
  return b.make<SelectOp>(broadcast(condition, choices[0].shape()).value(),
                          choices[0].value(), choices[1].value());
}

Tensor cast(Tensor x, Type elementType) {
  return x.builder().make<CastOp>(x.type().clone(elementType), x.value(),
                                  /*planned=*/false);
}

Tensor plannedCast(Tensor x, Type elementType) {
  return x.builder().make<CastOp>(x.type().clone(elementType), x.value(),
                                  /*planned=*/true);
}

Tensor reshape(Tensor x, ArrayRef<int64_t> shape) {
  return x.builder().make<ReshapeOp>(x.type().clone(shape), x.value());
}

Tensor broadcast(Tensor x, ArrayRef<int64_t> shape) {
  Shape padded(shape.size() - x.rank(), 1);
  llvm::append_range(padded, x.shape());
  return x.builder().make<BroadcastOp>(x.type().clone(shape),
                                       reshape(x, padded).value());
}

Tensor transpose(Tensor x, ArrayRef<int64_t> permutation) {
  return x.builder().make<TransposeOp>(
      x.type().clone(applyPermutation(x.shape(), permutation)), x.value(),
      permutation);
}

Tensor moveAxis(Tensor x, int64_t from, int64_t to) {
  Shape permutation = llvm::to_vector<4>(llvm::seq(x.rank()));
  permutation.erase(permutation.begin() + resolveAxis(x, from));
  permutation.insert(permutation.begin() + resolveAxis(x, to),
                     resolveAxis(x, from));
  return transpose(x, permutation);
}

Tensor slice(Tensor x, ArrayRef<int64_t> starts, ArrayRef<int64_t> steps,
             ArrayRef<int64_t> shape) {
  return x.builder().make<SliceOp>(x.type().clone(shape), x.value(), starts,
                                   steps);
}

Tensor slice(Tensor x, int64_t axis, int64_t start, int64_t count) {
  Shape starts(x.rank(), 0), shape(x.shape());
  starts[resolveAxis(x, axis)] = start;
  shape[resolveAxis(x, axis)] = count;
  return slice(x, starts, Shape(x.rank(), 1), shape);
}

Tensor pad(Tensor x, ArrayRef<int64_t> starts, ArrayRef<int64_t> steps,
           ArrayRef<int64_t> shape) {
  return x.builder().make<PadOp>(x.type().clone(shape), x.value(), starts,
                                 steps);
}

Tensor concat(ArrayRef<Tensor> parts, int64_t axis) {
  Tensor first = parts.front();
  axis = resolveAxis(first, axis);
  Shape shape(first.shape());
  for (Tensor part : parts.drop_front())
    shape[axis] += part.dim(axis);
  return first.builder().make<ConcatOp>(first.type().clone(shape),
                                        llvm::to_vector_of<Value>(parts), axis);
}

Tensor gather(Tensor x, Tensor indices, int64_t axis) {
  axis = resolveAxis(x, axis);
  Shape shape(x.shape().take_front(axis));
  llvm::append_range(shape, indices.shape());
  llvm::append_range(shape, x.shape().drop_front(axis + 1));
  return x.builder().make<GatherOp>(x.type().clone(shape), x.value(),
                                    indices.value(), axis);
}

Tensor reduce(ReduceKind kind, Tensor x, ArrayRef<int64_t> axes) {
  Shape shape(x.shape());
  for (int64_t axis : axes)
    shape[resolveAxis(x, axis)] = 1;
  return x.builder().make<ReduceOp>(x.type().clone(shape), kind, x.value());
}

Tensor mean(Tensor x, ArrayRef<int64_t> axes) {
  Tensor total = sum(x, axes);
  int64_t count = x.size() / total.size();
  return total / static_cast<double>(count);
}

Tensor reduceAll(ReduceKind kind, Tensor x) {
  return reshape(reduce(kind, x, llvm::to_vector(llvm::seq(x.rank()))), {});
}

Tensor matmul(Tensor lhs, Tensor rhs, bool transposeLhs, bool transposeRhs) {
  Shape shape(lhs.shape().drop_back(2));
  shape.push_back(lhs.dim(transposeLhs ? -1 : -2));
  shape.push_back(rhs.dim(transposeRhs ? -2 : -1));
  return lhs.builder().make<MatMulOp>(lhs.type().clone(shape), lhs.value(),
                                      rhs.value(), transposeLhs, transposeRhs);
}

} // namespace demi::ir
