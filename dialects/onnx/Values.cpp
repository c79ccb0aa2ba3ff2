//===- Values.cpp - What is known of nodes and values ---------------------===//

#include "dialects/onnx/Values.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

bool onnx_ir::isStandard(NodeOp node, StringRef opType) {
  return node && !node.getDomain() && node.getOpType() == opType;
}

Attribute onnx_ir::getSetting(NodeOp node, StringRef name) {
  return node.getSettings() ? node.getSettings()->get(name) : nullptr;
}

int64_t onnx_ir::getIntegerSetting(NodeOp node, StringRef name,
                                   int64_t fallback) {
  auto number = dyn_cast_if_present<IntegerAttr>(getSetting(node, name));
  return number ? number.getInt() : fallback;
}

void onnx_ir::setSetting(NodeOp node, StringRef name, Attribute value) {
  NamedAttrList settings(node.getSettingsAttr());
  if (value)
    settings.set(name, value);
  else
    settings.erase(name);
  node.setSettingsAttr(
      settings.empty() ? nullptr : settings.getDictionary(node.getContext()));
}

NodeOp onnx_ir::createNode(OpBuilder &builder, StringRef opType,
                           ValueRange inputs,
                           ArrayRef<NamedAttribute> settings) {
  return builder.create<NodeOp>(
      builder.getUnknownLoc(), TypeRange(builder.getType<ValueType>()),
      builder.getStringAttr(opType), inputs,
      settings.empty() ? nullptr : builder.getDictionaryAttr(settings),
      /*domain=*/nullptr, /*opset=*/nullptr, /*subgraphs=*/nullptr,
      /*bodiesCount=*/0);
}

/// The entry for `value` in an annotation that has one for each result.
static Attribute getEntry(Value value, StringRef annotation) {
  auto entries = value.getDefiningOp()->getAttrOfType<ArrayAttr>(annotation);
  unsigned number = cast<OpResult>(value).getResultNumber();
  return entries && number < entries.size() ? entries[number] : nullptr;
}

TensorType onnx_ir::getKnownType(Value value) {
  auto known = dyn_cast_if_present<TypeAttr>(getEntry(value, attr::types));
  return known ? dyn_cast<TensorType>(known.getValue()) : nullptr;
}

Type onnx_ir::getKnownElementType(Value value) {
  TensorType type = getKnownType(value);
  return type ? type.getElementType() : nullptr;
}

void onnx_ir::setKnownTypes(Operation *op, ArrayRef<TensorType> types) {
  Builder b(op);
  auto wrap = [&](TensorType type) {
    return type ? Attribute(TypeAttr::get(type)) : b.getUnitAttr();
  };
  op->setAttr(attr::types, b.getArrayAttr(llvm::map_to_vector(types, wrap)));
}

void onnx_ir::setKnownType(Value value, TensorType type) {
  Operation *op = value.getDefiningOp();
  setKnownTypes(op, llvm::map_to_vector(op->getResults(), [&](Value result) {
                  return result == value ? type : getKnownType(result);
                }));
}

bool onnx_ir::isOmitted(Value value) {
  auto name = dyn_cast_if_present<StringAttr>(getEntry(value, attr::names));
  return name ? name.empty() : isa<OmittedOp>(value.getDefiningOp());
}

SmallVector<Value, 3> onnx_ir::getNarrowed(NodeOp node) {
  SmallVector<Value, 3> narrowed;
  if (auto marks = node->getAttrOfType<DenseBoolArrayAttr>(attr::narrows))
    for (auto [mark, value] :
         llvm::zip(marks.asArrayRef(),
                   llvm::concat<Value>(node.getInputs(), node.getOutputs())))
      if (mark)
        narrowed.push_back(value);
  return narrowed;
}

bool onnx_ir::isStoredTensor(Value value) {
  Operation *op = value.getDefiningOp();
  return (isa<InitializerOp>(op) && !op->hasAttr(attr::exposed)) ||
         isStandard(dyn_cast<NodeOp>(op), "Constant");
}

ElementsAttr onnx_ir::getStoredTensor(Value value) {
  if (auto initializer = value.getDefiningOp<InitializerOp>())
    return dyn_cast<ElementsAttr>(initializer.getValue());
  auto node = value.getDefiningOp<NodeOp>();
  if (!isStandard(node, "Constant") || !node.getSettings() ||
      node.getSettings()->size() != 1)
    return nullptr;
  return llvm::TypeSwitch<Attribute, ElementsAttr>(
             node.getSettings()->begin()->getValue())
      .Case([](ElementsAttr tensor) { return tensor; })
      .Case<FloatAttr, IntegerAttr>([](auto number) {
        return DenseElementsAttr::get(
            RankedTensorType::get({}, number.getType()), Attribute(number));
      })
      .Case([](DenseArrayAttr list) {
        return DenseElementsAttr::getFromRawBuffer(
            RankedTensorType::get(list.size(), list.getElementType()),
            list.getRawData());
      })
      .Default([](Attribute) { return nullptr; });
}

int64_t onnx_ir::getDataType(Type elementType) {
  StringRef name = getTypeName(elementType),
            undefined = getTypeName(int64_t(0));
  for (int64_t dataType = 1; getTypeName(dataType) != undefined; ++dataType)
    if (getTypeName(dataType) == name)
      return dataType;
  return 0;
}

StringRef onnx_ir::getTypeSettingName(NodeOp node) {
  return llvm::StringSwitch<StringRef>(node.getDomain() ? "" : node.getOpType())
      .Case("Cast", "to")
      .Case("ConstantOfShape", "value")
      .Cases("Bernoulli", "EyeLike", "RandomNormal", "RandomNormalLike",
             "RandomUniform", "RandomUniformLike", "dtype")
      .Cases("BlackmanWindow", "HammingWindow", "HannWindow", "output_datatype")
      .Default("");
}
