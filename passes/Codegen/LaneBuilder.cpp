//===- LaneBuilder.cpp - Arithmetic on scalars and vectors ----------------===//

#include "passes/Codegen/LaneBuilder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace demi;

Type LaneBuilder::typeLike(Value like, Type element) {
  auto vector = dyn_cast<VectorType>(like.getType());
  return vector ? vector.clone(element) : element;
}

Type LaneBuilder::storageType(Type element) {
  if (element.isBF16())
    return IntegerType::get(element.getContext(), 16);
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : element;
}

Value LaneBuilder::constant(TypedAttr value) {
  return create<arith::ConstantOp>(value);
}

Value LaneBuilder::number(Value like, double value) {
  Type element = getElementTypeOrSelf(like);
  return isa<FloatType>(element) ? constant(getFloatAttr(element, value))
                                 : integer(like, static_cast<int64_t>(value));
}

Value LaneBuilder::integer(Value like, int64_t value) {
  Type element = getElementTypeOrSelf(like);
  return constant(getIntegerAttr(
      element, APInt(64, value).trunc(element.getIntOrFloatBitWidth())));
}

Value LaneBuilder::spread(Value value, int64_t lanes) {
  if (isa<VectorType>(value.getType()))
    return value;
  return createOrFold<vector::BroadcastOp>(
      VectorType::get(lanes, value.getType()), value);
}

void LaneBuilder::unify(ArrayRef<Value *> values) {
  for (Value *model : values)
    if (auto vector = dyn_cast<VectorType>(model->getType()))
      for (Value *value : values)
        *value = spread(*value, vector.getNumElements());
}

Value LaneBuilder::compare(arith::CmpIPredicate predicate, Value lhs,
                           Value rhs) {
  unify({&lhs, &rhs});
  return create<arith::CmpIOp>(predicate, lhs, rhs);
}

Value LaneBuilder::compare(arith::CmpFPredicate predicate, Value lhs,
                           Value rhs) {
  unify({&lhs, &rhs});
  return create<arith::CmpFOp>(predicate, lhs, rhs);
}

Value LaneBuilder::select(Value condition, Value onTrue, Value onFalse) {
  // A CPU branches on a condition that the lanes share. As a mask it would be
  // unpacked again in each turn of a loop.
  if (isGPU() || isa<VectorType>(condition.getType()))
    unify({&condition, &onTrue, &onFalse});
  else
    unify({&onTrue, &onFalse});
  return create<arith::SelectOp>(condition, onTrue, onFalse);
}

Value LaneBuilder::offset(Value lhs, Value rhs) {
  return createOrFold<arith::AddIOp>(lhs, rhs,
                                     arith::IntegerOverflowFlags::nuw);
}

static bool isMultiple(Value value, int64_t divisor) {
  if (auto product = value.getDefiningOp<arith::MulIOp>())
    value = product.getRhs();
  APInt factor;
  return matchPattern(value, m_ConstantInt(&factor)) &&
         factor.srem(divisor) == 0;
}

Value LaneBuilder::remainder(Value lhs, int64_t rhs) {
  // So a bias is seen to be the same for each row, and is loaded once.
  if (auto sum = lhs.getDefiningOp<arith::AddIOp>();
      sum && sum.hasNoUnsignedWrap())
    for (unsigned term : {0, 1})
      if (isMultiple(sum->getOperand(term), rhs))
        return remainder(sum->getOperand(1 - term), rhs);
  return apply<arith::RemUIOp>(lhs, rhs);
}

Value LaneBuilder::resize(Value value, Type integerType) {
  unsigned from = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  unsigned to = integerType.getIntOrFloatBitWidth();
  if (from == to)
    return value;
  return from < to ? convert<arith::ExtUIOp>(value, integerType)
                   : convert<arith::TruncIOp>(value, integerType);
}

Value LaneBuilder::clampIndex(Value index, int64_t extent) {
  Value isNegative =
      compare(arith::CmpIPredicate::slt, index, integer(index, 0));
  index = select(isNegative, add(index, extent), index);
  return apply<arith::MinSIOp>(apply<arith::MaxSIOp>(index, 0), extent - 1);
}

Value LaneBuilder::address(Value buffer, Type stored, Value position) {
  return create<LLVM::GEPOp>(typeLike(position, buffer.getType()), stored,
                             buffer, ValueRange(position));
}

Value LaneBuilder::mapLanes(Value value, function_ref<Value(Value)> function) {
  auto vector = dyn_cast<VectorType>(value.getType());
  if (!vector)
    return function(value);
  Value result;
  for (int64_t lane : llvm::seq(vector.getNumElements())) {
    Value mapped = function(create<vector::ExtractOp>(value, lane));
    result = result ? create<vector::InsertOp>(mapped, result, lane)
                    : spread(mapped, vector.getNumElements());
  }
  return result;
}

/// A GPU moves 16 bytes at once only where they are known to be aligned.
unsigned LaneBuilder::alignmentOf(Type type, bool isAligned) const {
  unsigned bytes = getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8;
  auto vector = dyn_cast<VectorType>(type);
  return isGPU() && isAligned && vector
             ? std::min<unsigned>(bytes * vector.getNumElements(), 16)
             : bytes;
}

Value LaneBuilder::load(Value buffer, Type element, Value position,
                        int64_t lanes, bool isAligned) {
  if (isGPU() && isa<VectorType>(position.getType()))
    return mapLanes(position, [&](Value one) {
      return load(buffer, element, one, /*lanes=*/0);
    });
  Type stored = storageType(element);
  Type type = lanes ? VectorType::get(lanes, stored) : stored;
  unsigned alignment = alignmentOf(type, isAligned);
  Value pointer = address(buffer, stored, position), value;
  if (isa<VectorType>(position.getType()))
    value = create<LLVM::masked_gather>(
        type, pointer, spread(constant(getBoolAttr(true)), lanes), ValueRange(),
        alignment);
  else
    value = create<LLVM::LoadOp>(type, pointer, alignment);
  if (element.isInteger(1))
    return compare(arith::CmpIPredicate::ne, value, integer(value, 0));
  return value;
}

Value LaneBuilder::loadStrided(Value buffer, Type element, Value position,
                               int64_t stride, int64_t lanes) {
  Value first = address(buffer, storageType(element), position), result;
  for (int64_t lane : llvm::seq(lanes)) {
    Value one = load(first, element, index(lane * stride), /*lanes=*/0);
    result = result ? create<vector::InsertOp>(one, result, lane)
                    : spread(one, lanes);
  }
  return result;
}

void LaneBuilder::prefetch(Value buffer, Type element, Value position,
                           int64_t lanes) {
  constexpr int64_t lineBits = 512;
  Type stored = storageType(element);
  for (int64_t lane = 0; lane < lanes;
       lane += lineBits / stored.getIntOrFloatBitWidth())
    create<LLVM::Prefetch>(address(buffer, stored, add(position, lane)),
                           /*rw=*/0, /*hint=*/3, /*cache=*/1);
}

void LaneBuilder::store(Value buffer, Value position, Value value,
                        bool isAligned) {
  if (getElementTypeOrSelf(value).isInteger(1))
    value = resize(value, getI8Type());
  Type stored = getElementTypeOrSelf(value);
  create<LLVM::StoreOp>(value, address(buffer, stored, position),
                        alignmentOf(value.getType(), isAligned));
}
