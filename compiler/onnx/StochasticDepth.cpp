//===- StochasticDepth.cpp - Dropout that is spelled out ------------------===//

#include "compiler/onnx/StochasticDepth.h"

#include <cstring>

using namespace demi;
using llvm::StringRef;
using onnx::AttributeProto, onnx::NodeProto, onnx::TensorProto;

static const AttributeProto *findAttribute(const NodeProto &node,
                                           StringRef name) {
  for (const AttributeProto &attribute : node.attribute())
    if (attribute.name() == name)
      return &attribute;
  return nullptr;
}

StochasticDepthFinder::StochasticDepthFinder(
    const Draft &draft, const NodeList &nodes,
    llvm::ArrayRef<const TensorProto *> initializers)
    : draft(draft) {
  for (const TensorProto *tensor : initializers)
    tensors[tensor->name()] = tensor;
  for (const NodeProto &node : nodes) {
    if (!getDomain(node.domain()).empty() || node.output_size() != 1 ||
        node.output(0).empty())
      continue;
    makers[node.output(0)] = &node;
    if (const AttributeProto *value = findAttribute(node, "value");
        value && node.op_type() == "Constant")
      tensors[node.output(0)] = &value->t();
  }
}

StringRef StochasticDepthFinder::skipCasts(StringRef name) const {
  const NodeProto *node = makers.lookup(name);
  while (node && node->input_size() > 0 &&
         (node->op_type() == "Cast" || node->op_type() == "CastLike")) {
    name = node->input(0);
    node = makers.lookup(name);
  }
  return name;
}

const NodeProto *StochasticDepthFinder::findMaker(StringRef name,
                                                  StringRef type,
                                                  int numInputs) const {
  const NodeProto *node = makers.lookup(name);
  return node && node->op_type() == type && node->input_size() == numInputs
             ? node
             : nullptr;
}

std::optional<float> StochasticDepthFinder::findScalar(StringRef name) const {
  name = skipCasts(name);
  if (const NodeProto *constant = findMaker(name, "Constant", 0))
    if (const AttributeProto *value = findAttribute(*constant, "value_float"))
      return value->f();
  const TensorProto *tensor = tensors.lookup(name);
  if (!tensor || tensor->data_type() != TensorProto::FLOAT)
    return std::nullopt;
  if (tensor->float_data_size() == 1)
    return tensor->float_data(0);
  llvm::ArrayRef<char> bytes = draft.getBytes(*tensor);
  float value = 0;
  if (bytes.size() != sizeof value)
    return std::nullopt;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

bool StochasticDepthFinder::isUniformDraw(StringRef name) const {
  const NodeProto *draw = findMaker(name, "RandomUniformLike", 1);
  if (!draw)
    draw = findMaker(name, "RandomUniform", 0);
  if (!draw)
    return false;
  const AttributeProto *low = findAttribute(*draw, "low"),
                       *high = findAttribute(*draw, "high");
  return (!low || low->f() == 0) && (!high || high->f() == 1);
}

bool StochasticDepthFinder::isMask(StringRef name, float chance) const {
  name = skipCasts(name);
  const NodeProto *test = findMaker(name, "Less", 2);
  if (const NodeProto *floor = findMaker(name, "Floor", 1))
    test = findMaker(floor->input(0), "Add", 2);
  if (!test)
    return false;
  int draw = test->op_type() == "Add" && isUniformDraw(test->input(1));
  return isUniformDraw(test->input(draw)) &&
         findScalar(test->input(1 - draw)) == chance;
}

const std::string *
StochasticDepthFinder::findInput(const NodeProto &node) const {
  if (node.output_size() != 1 || !findMaker(node.output(0), "Mul", 2))
    return nullptr;
  for (int side : {0, 1}) {
    const NodeProto *divide = findMaker(node.input(side), "Div", 2);
    float chance = divide ? findScalar(divide->input(1)).value_or(0) : 0;
    if (chance <= 0 || chance > 1)
      continue;
    if (isMask(divide->input(0), chance))
      return &node.input(1 - side);
    if (isMask(node.input(1 - side), chance))
      return &divide->input(0);
  }
  return nullptr;
}
