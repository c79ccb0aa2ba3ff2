//===- LaneBuilder.cpp - Arithmetic on scalars and vectors ----------------===//

#include "passes/Codegen/LaneBuilder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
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
  unify({&condition, &onTrue, &onFalse});
  return create<arith::SelectOp>(condition, onTrue, onFalse);
}

Value LaneBuilder::resize(Value value, Type integerType) {
  unsigned from = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  unsigned to = integerType.getIntOrFloatBitWidth();
  if (from == to)
    return value;
  return from < to ? convert<arith::ExtUIOp>(value, integerType)
                   : convert<arith::TruncIOp>(value, integerType);
}

Value LaneBuilder::address(Value buffer, Type stored, Value position) {
  return create<LLVM::GEPOp>(typeLike(position, buffer.getType()), stored,
                             buffer, ValueRange(position));
}

Value LaneBuilder::load(Value buffer, Type element, Value position,
                        int64_t lanes) {
  Type stored = storageType(element);
  Type type = lanes ? VectorType::get(lanes, stored) : stored;
  unsigned alignment = stored.getIntOrFloatBitWidth() / 8;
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

void LaneBuilder::store(Value buffer, Value position, Value value) {
  if (getElementTypeOrSelf(value).isInteger(1))
    value = resize(value, getI8Type());
  Type stored = getElementTypeOrSelf(value);
  create<LLVM::StoreOp>(value, address(buffer, stored, position),
                        stored.getIntOrFloatBitWidth() / 8);
}
