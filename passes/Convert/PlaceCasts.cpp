//===- PlaceCasts.cpp - From a plan to a mixed-precision graph ------------===//

#include "dialects/onnx/Values.h"
#include "passes/Convert/Passes.h"

namespace demi {
#define GEN_PASS_DEF_PLACECASTS
#include "passes/Convert/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

/// Whether the operand, or after those the result, is half in the half form.
static bool narrows(Operation *op, unsigned position) {
  auto marks = op->getAttrOfType<DenseBoolArrayAttr>(attr::narrows);
  return marks && position < marks.size() && marks[position];
}

static bool isNarrowed(OpResult result) {
  Operation *op = result.getOwner();
  return op->hasAttr(attr::half) &&
         narrows(op, op->getNumOperands() + result.getResultNumber());
}

static bool isMeasure(NodeOp node) {
  return isStandard(node, "Shape") || isStandard(node, "Size");
}

static bool isCast(NodeOp node) {
  return isStandard(node, "Cast") || isStandard(node, "CastLike");
}

namespace {
enum class Need { Full, Half, Either };

/// The readers of a value that was FP32.
struct Readers {
  SmallVector<OpOperand *> full, half;
};

class CastPlacer {
public:
  explicit CastPlacer(Type half) : b(half.getContext()), half(half) {}

  void run(ModuleOp module) {
    // First, so that the operands which go no longer count as readers.
    module.walk([&](NodeOp node) {
      retarget(node);
      if (node->hasAttr(attr::half))
        narrowResults(node);
    });
    SmallVector<OpResult> values;
    module.walk(
        [&](Operation *op) { llvm::append_range(values, op->getResults()); });
    for (OpResult value : values)
      serveReaders(value);
    for (NodeOp cast : idle)
      cast.erase();
  }

private:
  static TensorType withElement(Value value, Type element) {
    TensorType type = getKnownType(value);
    return type ? type.cloneWith(std::nullopt, element)
                : UnrankedTensorType::get(element);
  }

  void narrowResults(NodeOp node) {
    setKnownTypes(node,
                  llvm::map_to_vector(node->getResults(), [&](OpResult result) {
                    return isNarrowed(result) ? withElement(result, half)
                                              : getKnownType(result);
                  }));
  }

  Attribute getTypeNumber(Type element) {
    return b.getI64IntegerAttr(getDataType(element));
  }

  /// Sets the attribute that chooses the type of the result, if there is one.
  void retarget(NodeOp node) {
    if (node.getNumResults() != 1)
      return;
    bool isHalf = isNarrowed(node->getResult(0));
    if (isStandard(node, "CastLike") && node.getNumOperands() == 2)
      detachFromExample(node, isHalf);
    StringRef name = getTypeSettingName(node);
    if (!isHalf || name.empty())
      return;
    if (!isStandard(node, "ConstantOfShape"))
      return setSetting(node, name, getTypeNumber(half));
    if (!getSetting(node, name))
      setSetting(node, name,
                 DenseElementsAttr::get(
                     RankedTensorType::get(1, b.getF32Type()), 0.0F));
    node->setAttr(attr::storedAs, TypeAttr::get(half));
  }

  /// A cast that only showed `CastLike` its type would be wasted, so the node
  /// becomes a `Cast` unless the example has that type anyway.
  void detachFromExample(NodeOp node, bool isHalf) {
    auto example = cast<OpResult>(node.getOperand(1));
    if (!narrows(node, 1) ||
        (isHalf == isNarrowed(example) && !isStoredTensor(example)))
      return;
    node->setAttr(attr::narrows, b.getDenseBoolArrayAttr(
                                     {narrows(node, 0), narrows(node, 2)}));
    node->eraseOperand(1);
    node.setOpType("Cast");
    setSetting(node, "to", getTypeNumber(b.getF32Type()));
  }

  static Need getNeed(OpOperand &use) {
    auto node = dyn_cast<NodeOp>(use.getOwner());
    unsigned position = use.getOperandNumber();
    if (!node || !narrows(node, position))
      return Need::Full;
    if (isMeasure(node))
      return Need::Either;
    // Widening is exact, so a cast gives the same from a half value. A stored
    // one must not be rounded for the sake of other readers, though.
    if (isCast(node) && position == 0 && !isStoredTensor(use.get()))
      return Need::Either;
    return node->hasAttr(attr::half) ? Need::Half : Need::Full;
  }

  static void redirect(ArrayRef<OpOperand *> uses, Value value) {
    for (OpOperand *use : uses)
      use->set(value);
  }

  /// The half value that a cast of the model's own reads, if `value` is the
  /// result of one.
  Value findHalfSource(Value value) {
    auto node = value.getDefiningOp<NodeOp>();
    return isCast(node) && getKnownElementType(node.getOperand(0)) == half
               ? node.getOperand(0)
               : nullptr;
  }

  void serveReaders(OpResult value) {
    Readers readers;
    for (OpOperand &use : value.getUses())
      if (Need need = getNeed(use); need != Need::Either)
        (need == Need::Half ? readers.half : readers.full).push_back(&use);
    b.setInsertionPointAfterValue(value);

    if (Value source = findHalfSource(value)) {
      redirect(readers.half, source);
      if (isNarrowed(value))
        keepWidening(cast<NodeOp>(value.getOwner()), readers, source);
    } else if (isNarrowed(value)) {
      if (!readers.full.empty())
        redirect(readers.full, addCast(value, b.getF32Type()));
    } else if (!readers.half.empty()) {
      redirect(readers.half, isStoredTensor(value)
                                 ? storeHalf(value, !readers.full.empty())
                                 : addCast(value, half));
    }
  }

  /// A cast from half to half would be idle. If something needs FP32, it does
  /// that work instead of a new one.
  void keepWidening(NodeOp node, const Readers &readers, Value source) {
    if (readers.full.empty()) {
      node.getResult(0).replaceAllUsesWith(source);
      node->dropAllReferences();
      idle.push_back(node);
      return;
    }
    if (node.getNumOperands() > 1)
      node->eraseOperand(1);
    node.setOpType("Cast");
    setSetting(node, "to", getTypeNumber(b.getF32Type()));
    setKnownTypes(node, withElement(node.getResult(0), b.getF32Type()));
    node->removeAttr(attr::half);
    node->removeAttr(attr::narrows);
  }

  Value addCast(Value value, Type element) {
    NodeOp node = createNode(b, "Cast", value,
                             b.getNamedAttr("to", getTypeNumber(element)));
    node->setAttr(attr::added, b.getUnitAttr());
    setKnownTypes(node, withElement(value, element));
    return node.getResult(0);
  }

  Value storeHalf(Value value, bool keepFull) {
    Operation *op = value.getDefiningOp();
    if (keepFull)
      op = b.clone(*op);
    op->setAttr(attr::storedAs, TypeAttr::get(half));
    // Only a tensor can be half.
    if (auto node = dyn_cast<NodeOp>(op))
      if (getSetting(node, "value_float") || getSetting(node, "value_floats"))
        node.setSettingsAttr(b.getDictionaryAttr(
            b.getNamedAttr("value", getStoredTensor(value))));
    setKnownTypes(op, withElement(value, half));
    return op->getResult(0);
  }

  OpBuilder b;
  Type half;
  SmallVector<NodeOp> idle;
};

struct PlaceCastsPass : demi::impl::PlaceCastsBase<PlaceCastsPass> {
  using Base::Base;

  void runOnOperation() override {
    Builder b(&getContext());
    if (precision != "fp16" && precision != "bf16") {
      getOperation().emitError("the precision must be fp16 or bf16");
      return signalPassFailure();
    }
    CastPlacer(precision == "fp16" ? Type(b.getF16Type()) : b.getBF16Type())
        .run(getOperation());
  }
};
} // namespace
