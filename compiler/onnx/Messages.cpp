//===- Messages.cpp - Types and attributes, in and out of MLIR ------------===//

#include "compiler/onnx/Messages.h"

#include "compiler/onnx/ModelImpl.h"
#include "dialects/onnx/Values.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"

#include <onnx/defs/schema.h>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using onnx::AttributeProto;

const Origin &Origins::lookup(Operation *op) const {
  static const Origin none;
  auto index = op->getAttrOfType<IntegerAttr>(attr::origin);
  return index ? entries[index.getInt()] : none;
}

Type demi::importType(const onnx::TypeProto &type, MLIRContext *context) {
  if (!type.has_tensor_type())
    return ForeignType::get(context, getKindName(type));
  const auto &tensor = type.tensor_type();
  Type element = getElementType(tensor.elem_type(), context);
  if (!tensor.has_shape())
    return UnrankedTensorType::get(element);
  SmallVector<int64_t> shape;
  for (const auto &dim : tensor.shape().dim())
    shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0
                        ? dim.dim_value()
                        : ShapedType::kDynamic);
  return RankedTensorType::get(shape, element);
}

onnx::TypeProto demi::exportType(TensorType type) {
  onnx::TypeProto proto;
  auto &tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(getDataType(type.getElementType())));
  if (!type.hasRank())
    return proto;
  auto &shape = *tensor.mutable_shape();
  for (int64_t size : type.getShape())
    if (auto *dim = shape.add_dim(); ShapedType::isStatic(size))
      dim->set_dim_value(size);
  return proto;
}

onnx::TensorProto demi::exportTensor(ElementsAttr tensor) {
  onnx::TensorProto proto;
  ArrayRef<int64_t> shape = tensor.getShapedType().getShape();
  proto.mutable_dims()->Assign(shape.begin(), shape.end());
  proto.set_data_type(static_cast<int>(getDataType(tensor.getElementType())));
  std::string &bytes = *proto.mutable_raw_data();
  auto append = [&](ArrayRef<char> data) {
    bytes.append(data.begin(), data.end());
  };
  auto dense = dyn_cast<DenseElementsAttr>(tensor);
  if (!dense)
    append(cast<DenseResourceElementsAttr>(tensor).getData());
  else if (tensor.getElementType().isInteger(1))
    llvm::append_range(bytes, dense.getValues<bool>());
  else
    for (int64_t n = dense.isSplat() ? dense.size() : 1; n > 0; --n)
      append(dense.getRawData());
  return proto;
}

static AttributeProto exportAttribute(NamedAttribute setting) {
  AttributeProto proto;
  proto.set_name(setting.getName().str());
  proto.set_type(
      llvm::TypeSwitch<Attribute, AttributeProto::AttributeType>(
          setting.getValue())
          .Case([&](IntegerAttr number) {
            proto.set_i(number.getInt());
            return AttributeProto::INT;
          })
          .Case([&](FloatAttr number) {
            proto.set_f(static_cast<float>(number.getValueAsDouble()));
            return AttributeProto::FLOAT;
          })
          .Case([&](StringAttr text) {
            proto.set_s(text.str());
            return AttributeProto::STRING;
          })
          .Case([&](DenseI64ArrayAttr list) {
            for (int64_t number : list.asArrayRef())
              proto.add_ints(number);
            return AttributeProto::INTS;
          })
          .Case([&](DenseF32ArrayAttr list) {
            for (float number : list.asArrayRef())
              proto.add_floats(number);
            return AttributeProto::FLOATS;
          })
          .Case([&](ElementsAttr tensor) {
            *proto.mutable_t() = exportTensor(tensor);
            return AttributeProto::TENSOR;
          })
          .Default([](Attribute) { return AttributeProto::UNDEFINED; }));
  return proto;
}

void demi::forEachAttribute(
    NodeOp node, const Origin &origin,
    function_ref<void(StringRef, const AttributeProto &)> unchanged,
    function_ref<void(AttributeProto)> changed) {
  auto isAsImported = [&](StringRef name) {
    return getSetting(node, name) ==
           (origin.settings ? origin.settings.get(name) : nullptr);
  };
  for (auto [index, value] : llvm::enumerate(origin.attributes)) {
    const AttributeProto &spelled =
        origin.node->attribute()[static_cast<int>(index)];
    if (value && !spelled.has_g() && isAsImported(spelled.name()))
      unchanged(spelled.name(), *value);
  }
  if (node.getSettings() && node.getSettings() != origin.settings)
    for (NamedAttribute setting : node.getSettingsAttr())
      if (!isAsImported(setting.getName()))
        changed(exportAttribute(setting));
}

const AttributeProto *demi::findSubgraph(const Origin &origin, StringRef name) {
  if (origin.node)
    for (const AttributeProto &attribute : origin.node->attribute())
      if (attribute.has_g() && attribute.name() == name)
        return &attribute;
  return nullptr;
}

const onnx::OpSchema *demi::findSchema(NodeOp node, int64_t opset) {
  return onnx::OpSchemaRegistry::Schema(
      node.getOpType().str(),
      static_cast<int>(std::clamp<int64_t>(opset, 0, INT_MAX)),
      node.getDomain().value_or("").str());
}

const onnx::OpSchema *demi::findSchema(NodeOp node) {
  return findSchema(node, static_cast<int64_t>(node.getOpset().value_or(
                              node->getParentOfType<GraphOp>().getOpset())));
}

bool Parameter::allows(StringRef type) const {
  return types && llvm::any_of(*types, [&](const std::string *allowed) {
           return *allowed == type;
         });
}

SmallVector<Parameter> demi::bindParameters(NodeOp node,
                                            const onnx::OpSchema &schema) {
  SmallVector<Parameter> parameters;
  auto bind = [&](ValueRange values,
                  ArrayRef<onnx::OpSchema::FormalParameter> formals) {
    for (auto [position, value] : llvm::enumerate(values)) {
      Parameter &parameter = parameters.emplace_back(Parameter{value, ""});
      if (formals.empty() || isOmitted(value))
        continue;
      // Only the last may be variadic.
      const auto &formal = formals[std::min(position, formals.size() - 1)];
      parameter.types = &formal.GetTypes();
      if (formal.GetIsHomogeneous())
        parameter.variable = formal.GetTypeStr();
    }
  };
  bind(node.getInputs(), schema.inputs());
  bind(node.getOutputs(), schema.outputs());
  return parameters;
}
