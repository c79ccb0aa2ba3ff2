//===- TrainingMode.cpp - Training a model exported for inference ---------===//
//
// A switched node says so in its location, which the ops that it lowers to
// inherit. That lets the `run` entry go back to what the file specifies.
//
//===----------------------------------------------------------------------===//

#include "dialects/demi/Annotations.h"
#include "dialects/demi/Ops.h"
#include "passes/Lower/Evaluator.h"
#include "passes/Lower/GraphQueries.h"
#include "passes/Lower/Passes.h"

namespace demi {
#define GEN_PASS_DEF_SWITCHTOTRAINING
#define GEN_PASS_DEF_RESTOREINFERENCE
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::lower;
using namespace demi::onnx_ir;

static constexpr StringLiteral switchedMark = "switched to training";
/// The first in which `BatchNormalization` has a `training_mode`.
static constexpr int64_t batchNormOpset = 14;

static Value createScalar(NodeOp user, TypedAttr number) {
  OpBuilder b(user);
  auto tensor = DenseElementsAttr::get(
      RankedTensorType::get({}, number.getType()), Attribute(number));
  auto constant = b.create<NodeOp>(
      user.getLoc(), TypeRange(b.getType<ValueType>()),
      b.getStringAttr("Constant"), ValueRange(),
      b.getDictionaryAttr(b.getNamedAttr("value", tensor)), /*domain=*/nullptr,
      /*opset=*/nullptr, /*subgraphs=*/nullptr, /*bodiesCount=*/0);
  return constant.getResult(0);
}

static void switchDropout(NodeOp node) {
  Builder b(node);
  Value ratio = findInput(node, 1);
  if (!ratio) {
    auto given = dyn_cast_if_present<FloatAttr>(findSetting(node, "ratio"));
    ratio = createScalar(node, given ? given : b.getF32FloatAttr(0.5));
  }
  node->setOperands({node->getOperand(0), ratio,
                     createScalar(node, b.getIntegerAttr(b.getI1Type(), 1))});
}

static void switchBatchNorm(NodeOp node, int64_t graphOpset) {
  Builder b(node);
  NamedAttrList settings(node.getSettingsAttr());
  settings.set("training_mode", b.getI64IntegerAttr(1));
  node.setSettingsAttr(settings.getDictionary(b.getContext()));
  if (static_cast<int64_t>(node.getOpset().value_or(graphOpset)) <
      batchNormOpset)
    node.setOpset(batchNormOpset);
}

/// Calls `change` with each inference-mode node of the type.
static void switchAll(GraphOp graph, StringRef type, StringRef flag,
                      function_ref<void(NodeOp)> change) {
  bool isPresent = false;
  graph.walk([&](NodeOp node) {
    if (!isOneOf(node, {type}))
      return;
    isPresent = true;
    if (!isInInferenceMode(node))
      return;
    change(node);
    MLIRContext *context = graph.getContext();
    node->setLoc(FusedLoc::get(context, node.getLoc(),
                               StringAttr::get(context, switchedMark)));
  });
  if (!isPresent)
    emitWarning(graph.getLoc())
            .append(flag, " has no effect, since the file has no ", type,
                    " node")
            .attachNote()
        << "if the model had some, an export for inference removed them; "
           "docs/models.md has the export settings that keep them";
}

static bool wasSwitched(Operation *op) {
  auto loc = dyn_cast<FusedLocWith<StringAttr>>(op->getLoc());
  return loc && loc.getMetadata() == switchedMark;
}

namespace {
struct SwitchToTraining : demi::impl::SwitchToTrainingBase<SwitchToTraining> {
  using Base::Base;

  void runOnOperation() override {
    for (GraphOp graph : getOperation().getOps<GraphOp>()) {
      if (dropout)
        switchAll(graph, "Dropout", "--train-dropout", switchDropout);
      if (batchNorm)
        switchAll(
            graph, "BatchNormalization", "--train-batch-norm",
            [&](NodeOp node) { switchBatchNorm(node, graph.getOpset()); });
    }
  }
};

struct RestoreInference : demi::impl::RestoreInferenceBase<RestoreInference> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto kind = function->getAttrOfType<StringAttr>(ir::attr::entry);
    if (!kind || kind != "run")
      return;
    for (auto dropout : function.getOps<ir::DropoutOp>())
      if (wasSwitched(dropout))
        dropout.replaceAllUsesWith(dropout.getInput());
    for (auto norm : function.getOps<ir::BatchNormOp>())
      if (wasSwitched(norm))
        norm.setTraining(false);
    eraseDeadOps(function.front());
  }
};
} // namespace
