//===- RaiseOpset.cpp - Spelling a graph as a later opset does ------------===//
//
// Most versions of an op only add types, or attributes whose defaults keep the
// old meaning. The others are listed here. ONNX's own version converter would
// drop what it does not know, and copies every weight.
//
//===----------------------------------------------------------------------===//

#include "dialects/onnx/Values.h"
#include "passes/Convert/Passes.h"

namespace demi {
#define GEN_PASS_DEF_RAISEOPSET
#include "passes/Convert/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

namespace {
/// One node on its way from one opset to another.
class Upgrade {
public:
  Upgrade(NodeOp node, int64_t graphOpset, int64_t target)
      : node(node), b(node), source(node.getOpset().value_or(graphOpset)),
        target(target) {}

  /// Empty if there is none.
  StringRef findObstacle() {
    if (changes("Scan", 9))
      return "has a batch axis, which opset 9 removed";
    if (changes("BatchNormalization", 9) &&
        getIntegerSetting(node, "spatial", 1) == 0)
      return "has spatial=0, which opset 9 removed";
    if (changes("BatchNormalization", 14) && node.getNumResults() > 1)
      return "has training outputs, which opset 14 redefined";
    if (changes("Dropout", 10) && node.getNumResults() > 1 &&
        !node.getResult(1).use_empty())
      return "has a float mask, which opset 10 made boolean";
    if (changes("Resize", 11) && !hasText("mode", "linear") && !onlyEnlarges())
      return "may shrink an axis, which opset 11 rounds in another way";
    if (changes("Resize", 13) &&
        hasText("coordinate_transformation_mode", "tf_half_pixel_for_nn"))
      return "uses tf_half_pixel_for_nn, which opset 13 removed";
    if (changes("GroupNormalization", 21))
      return "has a scale for each group, where opset 21 has one for each "
             "channel";
    return "";
  }

  void apply() {
    moveSettingsToInputs();
    writeDefaults();
    upgradeResize();
    if (is("Scatter") && target >= 11)
      node.setOpType("ScatterElements");
    if (changes("Softmax", 13) || changes("LogSoftmax", 13) ||
        changes("Hardmax", 13))
      upgradeSoftmax();
    node.removeOpsetAttr();
  }

private:
  bool is(StringRef op) { return node.getOpType() == op; }
  bool crosses(int64_t version) const {
    return source < version && version <= target;
  }
  bool changes(StringRef op, int64_t version) {
    return crosses(version) && is(op);
  }
  bool hasText(StringRef name, StringRef text) {
    return getSetting(node, name) == b.getStringAttr(text);
  }

  bool onlyEnlarges() {
    auto scales = dyn_cast_if_present<DenseFPElementsAttr>(
        getStoredTensor(node.getInputs().back()));
    return scales && llvm::all_of(scales, [](const APFloat &scale) {
             return scale.convertToDouble() >= 1;
           });
  }

  Value omit() {
    return b.create<OmittedOp>(b.getUnknownLoc(), b.getType<ValueType>());
  }

  void setInput(unsigned position, Value value) {
    while (node.getNumOperands() < position)
      node.getInputsMutable().append(omit());
    if (position == node.getNumOperands())
      node.getInputsMutable().append(value);
    else
      node.setOperand(position, value);
  }

  /// `like`, if not null, has the float type that the constant must have.
  Value addConstant(Attribute numbers, Value like = nullptr) {
    Value constant =
        createNode(b, "Constant", {}, b.getNamedAttr("value", numbers))
            .getResult(0);
    auto tensor = cast<DenseElementsAttr>(getStoredTensor(constant));
    if (auto element = dyn_cast_if_present<FloatType>(
            like ? getKnownElementType(like) : nullptr))
      tensor = tensor.mapValues(element, [&](APFloat number) {
        bool rounded = false;
        number.convert(element.getFloatSemantics(),
                       APFloat::rmNearestTiesToEven, &rounded);
        return number.bitcastToAPInt();
      });
    setSetting(constant.getDefiningOp<NodeOp>(), "value", tensor);
    return constant;
  }

  void moveToInput(StringRef name, unsigned position, Value like = nullptr) {
    Attribute setting = getSetting(node, name);
    if (!isa_and_present<DenseArrayAttr, FloatAttr, IntegerAttr>(setting))
      return;
    setInput(position, addConstant(setting, like));
    setSetting(node, name, nullptr);
  }

  void moveSettingsToInputs() {
    if (changes("Clip", 11)) {
      moveToInput("min", 1, node.getOperand(0));
      moveToInput("max", 2, node.getOperand(0));
    }
    if (changes("Pad", 11)) {
      moveToInput("pads", 1);
      moveToInput("value", 2, node.getOperand(0));
    }
    if (changes("Slice", 10)) {
      moveToInput("starts", 1);
      moveToInput("ends", 2);
      moveToInput("axes", 3);
    }
    if (changes("TopK", 10)) {
      setSetting(node, "k",
                 b.getDenseI64ArrayAttr(getIntegerSetting(node, "k", 1)));
      moveToInput("k", 1);
    }
    if (changes("DFT", 20)) {
      setDefault("axis", b.getI64IntegerAttr(1));
      moveToInput("axis", 2);
    }
    if (changes("Dropout", 12))
      moveToInput("ratio", 1);
    if (changes("Upsample", 9))
      moveToInput("scales", 1);
    if (changes("Split", 13))
      moveToInput("split", 1);
    if (changes("Squeeze", 13) || changes("Unsqueeze", 13) ||
        changes("ReduceSum", 13) ||
        (crosses(18) && node.getOpType().starts_with("Reduce")))
      moveToInput("axes", 1);
  }

  void setDefault(StringRef name, Attribute value) {
    if (!getSetting(node, name))
      setSetting(node, name, value);
  }

  void writeDefaults() {
    if (changes("BatchNormalization", 9))
      setSetting(node, "spatial", nullptr);
    if (changes("RoiAlign", 16))
      setDefault("coordinate_transformation_mode",
                 b.getStringAttr("output_half_pixel"));
    if (changes("Split", 18) &&
        (node.getNumOperands() < 2 || isOmitted(node.getOperand(1)))) {
      node->eraseOperands(1, node.getNumOperands() - 1);
      setDefault("num_outputs", b.getI64IntegerAttr(node.getNumResults()));
    }
    if (changes("GridSample", 20))
      for (StringRef mode : {"bilinear", "bicubic"})
        if (hasText("mode", mode))
          setSetting(node, "mode", b.getStringAttr(mode.drop_front(2)));
  }

  void upgradeResize() {
    constexpr unsigned region = 1, scales = 2;
    if (target >= 13 && (is("Upsample") || changes("Resize", 11))) {
      node.setOpType("Resize");
      node->insertOperands(region, omit());
      setSetting(node, "coordinate_transformation_mode",
                 b.getStringAttr("asymmetric"));
      if (!hasText("mode", "linear"))
        setSetting(node, "nearest_mode", b.getStringAttr("floor"));
    }
    // Empty scales were the way to leave them out.
    if (changes("Resize", 13) && node.getNumOperands() > scales + 1 &&
        !isOmitted(node.getOperand(scales + 1)))
      setInput(scales, omit());
  }

  /// These used to take all the axes from `axis` on as one.
  void upgradeSoftmax() {
    Value input = node.getOperand(0), result = node.getResult(0);
    int64_t axis = getIntegerSetting(node, "axis", 1);
    TensorType type = getKnownType(input);
    if (axis == -1 || (type && type.hasRank() && axis == type.getRank() - 1))
      return setDefault("axis", b.getI64IntegerAttr(axis));

    Value shape = createNode(b, "Shape", input).getResult(0);
    node.setOperand(
        0, createNode(b, "Flatten", input,
                      b.getNamedAttr("axis", b.getI64IntegerAttr(axis)))
               .getResult(0));
    setSetting(node, "axis", b.getI64IntegerAttr(1));
    b.setInsertionPointAfter(node);
    NodeOp reshape = createNode(b, "Reshape", {result, shape});
    if (target >= 14)
      setSetting(reshape, "allowzero", b.getI64IntegerAttr(1));
    result.replaceAllUsesExcept(reshape.getResult(0), reshape);
    // The name goes with the value that it stood for.
    if (Attribute names = node->removeAttr(attr::names))
      reshape->setAttr(attr::names, names);
  }

  NodeOp node;
  OpBuilder b;
  int64_t source, target;
};

struct RaiseOpsetPass : demi::impl::RaiseOpsetBase<RaiseOpsetPass> {
  using Base::Base;

  void runOnOperation() override {
    for (GraphOp graph : getOperation().getOps<GraphOp>())
      if (failed(raise(graph)))
        return signalPassFailure();
  }

  LogicalResult raise(GraphOp graph) {
    int64_t source = static_cast<int64_t>(graph.getOpset());
    if (opset < source || opset < 13 || opset > newestOpset)
      return graph.emitError("cannot go from opset ")
             << source << " to " << opset.getValue();
    if (std::optional<OpsetObstacle> obstacle = findOpsetObstacle(graph, opset))
      return obstacle->node.emitError(obstacle->reason);
    SmallVector<NodeOp> nodes;
    graph.walk([&](NodeOp node) {
      if (!node.getDomain())
        nodes.push_back(node);
    });
    for (NodeOp node : nodes)
      Upgrade(node, source, opset).apply();
    graph.setOpset(opset);
    return success();
  }
};
} // namespace

std::optional<OpsetObstacle> demi::findOpsetObstacle(GraphOp graph,
                                                     int64_t opset) {
  std::optional<OpsetObstacle> obstacle;
  graph.walk([&](NodeOp node) {
    if (obstacle || node.getDomain())
      return;
    StringRef reason =
        Upgrade(node, static_cast<int64_t>(graph.getOpset()), opset)
            .findObstacle();
    if (!reason.empty())
      obstacle = {node, reason};
  });
  return obstacle;
}
