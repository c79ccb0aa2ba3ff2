//===- Dialect.cpp - The demi dialect -------------------------------------===//

#include "dialects/demi/Ops.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace demi::ir;

#include "dialects/demi/Dialect.cpp.inc"
#include "dialects/demi/Enums.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/demi/Ops.cpp.inc"

void DemiDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/demi/Ops.cpp.inc"
      >();
}

Operation *DemiDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                            Type type, Location loc) {
  auto elements = dyn_cast<ElementsAttr>(value);
  return elements ? builder.create<ConstantOp>(loc, type, elements) : nullptr;
}

int64_t demi::ir::bytesOf(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return tensor.getNumElements() * ((tensor.getElementTypeBitWidth() + 7) / 8);
}

Type demi::ir::getBoolTensorLike(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(IntegerType::get(type.getContext(), 1)) : type;
}

std::optional<double> demi::ir::getSplatValue(Value value) {
  SplatElementsAttr splat;
  if (!matchPattern(value, m_Constant(&splat)))
    return std::nullopt;
  if (isFloat(value))
    return splat.getSplatValue<APFloat>().convertToDouble();
  auto integer = splat.getSplatValue<APInt>();
  return integer.roundToDouble(/*isSigned=*/integer.getBitWidth() > 1);
}

Value demi::ir::stripReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

ArrayRef<char> demi::ir::getBytes(ElementsAttr attr,
                                  SmallVectorImpl<char> &storage) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(attr))
    return resource.getData();
  auto dense = cast<DenseElementsAttr>(attr);
  storage.clear();
  if (dense.getElementType().isInteger(1)) {
    llvm::append_range(storage, dense.getValues<bool>());
    return storage;
  }
  if (!dense.isSplat())
    return dense.getRawData();
  for (int64_t i = 0, e = dense.getNumElements(); i < e; ++i)
    llvm::append_range(storage, dense.getRawData());
  return storage;
}
