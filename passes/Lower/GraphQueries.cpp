//===- GraphQueries.cpp - Reading a graph before it is lowered ------------===//

#include "passes/Lower/GraphQueries.h"

#include "passes/Lower/Literal.h"

using namespace mlir;
using namespace demi;
using namespace demi::lower;
using namespace demi::onnx_ir;

bool lower::isOneOf(Operation *op, std::initializer_list<StringRef> types) {
  auto node = dyn_cast_if_present<NodeOp>(op);
  return node && !node.getDomain() &&
         llvm::is_contained(types, node.getOpType());
}

bool lower::onlyRearranges(Operation *op) {
  return isOneOf(op, {"Identity", "Cast", "CastLike", "Reshape", "Flatten",
                      "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice"});
}

bool lower::ignoresValues(OpOperand &use) {
  return isOneOf(use.getOwner(), {"Shape", "Size"}) ||
         (isOneOf(use.getOwner(), {"CastLike"}) && use.getOperandNumber() == 1);
}

SmallVector<OpOperand *> lower::findUses(Value value) {
  SmallVector<OpOperand *> uses;
  SmallVector<Value> views = {value};
  while (!views.empty())
    for (OpOperand &use : views.pop_back_val().getUses()) {
      if (use.getOperandNumber() == 0 && onlyRearranges(use.getOwner()))
        llvm::append_range(views, use.getOwner()->getResults());
      else if (!ignoresValues(use))
        uses.push_back(&use);
    }
  return uses;
}

Value lower::findInput(NodeOp node, unsigned position) {
  if (position >= node->getNumOperands() ||
      node->getOperand(position).getDefiningOp<OmittedOp>())
    return nullptr;
  return node->getOperand(position);
}

Attribute lower::findSetting(NodeOp node, StringRef name) {
  DictionaryAttr settings = node.getSettingsAttr();
  return settings ? settings.get(name) : nullptr;
}

ElementsAttr lower::readFloats(InitializerOp initializer) {
  auto declared = dyn_cast<ElementsAttr>(initializer.getValue());
  if (!declared || !isa<FloatType>(declared.getElementType()) ||
      declared.empty())
    return nullptr;
  return toComputeType(declared);
}

static bool isZero(Attribute number) {
  if (auto real = dyn_cast_if_present<FloatAttr>(number))
    return real.getValue().isZero();
  if (auto integer = dyn_cast_if_present<IntegerAttr>(number))
    return integer.getValue().isZero();
  auto tensor = dyn_cast_if_present<SplatElementsAttr>(number);
  return tensor && isZero(tensor.getSplatValue<Attribute>());
}

/// Whether the file spells `value` as a zero, or as false.
static bool isZero(Value value) {
  Operation *op = value.getDefiningOp();
  while (onlyRearranges(op) && op->getNumOperands() > 0)
    op = op->getOperand(0).getDefiningOp();
  if (auto initializer = dyn_cast<InitializerOp>(op))
    return isZero(initializer.getValue());
  return isOneOf(op, {"Constant"}) &&
         llvm::any_of(ArrayRef<StringRef>{"value", "value_float", "value_int"},
                      [&](StringRef name) {
                        return isZero(findSetting(cast<NodeOp>(op), name));
                      });
}

bool lower::isInInferenceMode(NodeOp node) {
  if (isOneOf(node, {"Dropout"})) {
    Value ratio = findInput(node, 1), mode = findInput(node, 2);
    return findInput(node, 0) && (!mode || isZero(mode)) &&
           !(ratio ? isZero(ratio) : isZero(findSetting(node, "ratio")));
  }
  if (!isOneOf(node, {"BatchNormalization"}))
    return false;
  // Before opset 14, the extra outputs were what meant training.
  Attribute mode = findSetting(node, "training_mode");
  return node->getNumResults() == 1 && (!mode || isZero(mode));
}
