//===- StepRoles.cpp - What a training graph does with its state ----------===//

#include "passes/Lower/StepRoles.h"

#include "dialects/demi/Annotations.h"
#include "passes/FrozenWeights.h"
#include "passes/Lower/Function.h"
#include "passes/TrainingStep.h"

#include "mlir/IR/Iterators.h"

using namespace mlir;
using namespace demi::lower;
using namespace demi::onnx_ir;
using demi::ir::Role;

NodeOp demi::lower::asStepNode(Operation *op, StringRef type) {
  auto node = dyn_cast<NodeOp>(op);
  return node && node.getDomain() == step::domain && node.getOpType() == type
             ? node
             : nullptr;
}

StepRoles::StepRoles(GraphOp graph) {
  graph.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
    auto node = dyn_cast<NodeOp>(op);
    bool isLoss = asStepNode(op, step::loss) != nullptr;
    hasLoss |= isLoss;
    if (node && node.getDomain() == step::domain ? isLoss : isLive(op, forward))
      forward.insert_range(op->getOperands());
  });
}

std::optional<RoleAnalysis::Verdict>
StepRoles::classify(InitializerOp initializer) const {
  using Verdict = RoleAnalysis::Verdict;
  auto isSubjectOf = [&](StringRef type) {
    return llvm::any_of(initializer->getUses(), [&](OpOperand &use) {
      return use.getOperandNumber() == 0 && asStepNode(use.getOwner(), type);
    });
  };
  auto values = dyn_cast<ElementsAttr>(initializer.getValue());
  if (!values || values.empty() || !getComputeType(values.getElementType()))
    return std::nullopt;
  bool hasFloats = isa<FloatType>(values.getElementType());
  bool isForward = forward.contains(initializer);

  if (hasFloats && isSubjectOf(step::weightGradient)) {
    auto selected = initializer->getAttrOfType<BoolAttr>(ir::attr::selected);
    if (!selected || selected.getValue())
      return Verdict{};
    auto reason = initializer->getAttrOfType<StringAttr>(ir::attr::reason);
    return Verdict{Role::Frozen, reason ? reason.getValue() : ""};
  }
  if (isSubjectOf(step::update))
    return hasFloats && isForward
               ? Verdict{Role::Statistic,
                         "the training graph updates it with no gradient"}
               : Verdict{Role::Moment, ""};
  bool isScalar = values.getNumElements() == 1 &&
                  (!isForward || values.getShapedType().getRank() == 0);
  if (!hasFloats || isScalar)
    return std::nullopt;
  return Verdict{Role::Frozen, "the training graph does not update it"};
}
