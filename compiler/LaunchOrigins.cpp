//===- LaunchOrigins.cpp - What each output of a launch holds -------------===//

#include "compiler/LaunchOrigins.h"

#include "dialects/demi/Annotations.h"
#include "passes/Library/Masks.h"
#include "runtime/format/Controls.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Within a softmax or a norm, the same ops are guarded.
static bool isSuspect(Operation *op, SourceNode source) {
  if (!source || !llvm::is_contained({"Div", "Exp", "Log", "Pow", "Reciprocal",
                                      "ReduceL2", "Sqrt"},
                                     source.op.getValue()))
    return false;
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    using enum UnaryKind;
    return llvm::is_contained({Exp, Log, Sqrt}, unary.getKind());
  }
  auto binary = dyn_cast<BinaryOp>(op);
  return binary && (binary.getKind() == BinaryKind::Pow ||
                    (binary.getKind() == BinaryKind::Div &&
                     !getSplatValue(binary.getRhs())));
}

LaunchOrigins::LaunchOrigins(func::FuncOp function,
                             const VariableTable &variables)
    : variables(variables) {
  for (Operation &op : function.front()) {
    auto fusion = dyn_cast<FusionOp>(op);
    if (!fusion) {
      visit(&op);
      continue;
    }
    Block &body = fusion.getBody().front();
    for (auto [input, argument] :
         llvm::zip_equal(fusion.getInputs(), body.getArguments())) {
      Facts outer = facts.lookup(input);
      facts[argument].isBackward = outer.isBackward;
    }
    for (Operation &inner : body)
      visit(&inner);
    for (auto [result, yielded] : llvm::zip_equal(
             fusion.getResults(), body.getTerminator()->getOperands())) {
      Facts inner = facts.lookup(yielded);
      facts[result] = inner;
    }
  }
}

void LaunchOrigins::visit(Operation *op) {
  if (op->getNumResults() == 0)
    return;
  Facts found;
  bool isInKernel = isa<FusionOp>(op->getParentOp());
  for (Value operand : op->getOperands()) {
    Facts known = facts.lookup(operand);
    found.isBackward |= known.isBackward;
    if (!isInKernel)
      continue;
    found.masks |= known.masks;
    found.node = found.node ? found.node : known.node;
    found.suspect = found.suspect ? found.suspect : known.suspect;
  }

  Value result = op->getResult(0);
  SourceNode source = SourceNode::at(op->getLoc());
  if (VariableOp variable = variables.getSource(result)) {
    found.isBackward = variable.getRole() == Role::Control &&
                       variable.getLabel() == StringRef(control::lossScale);
  } else if (std::optional<double> value = getSplatValue(result)) {
    found.masks = *value <= hidingScore;
  } else if (source) {
    // What is only moved or rounded still is the work of the node before.
    if (!found.node || !(op->hasTrait<View>() || isa<CastOp>(op)))
      found.node = source.name;
    if (!found.suspect && isSuspect(op, source))
      found.suspect = source.name;
  }
  for (Value each : op->getResults())
    facts[each] = found;
  // A row that is wholly hidden has its mask for a statistic.
  if (auto attention = dyn_cast<AttentionOp>(op);
      attention && attention.getStatistics())
    facts[attention.getStatistics()].masks = true;
}

format::OriginT LaunchOrigins::describe(Value output) const {
  Facts found = facts.lookup(output);
  format::OriginT origin;
  origin.node = found.node ? found.node.str() : "";
  origin.backward = found.isBackward;
  origin.masks = found.masks;
  origin.suspect = found.suspect ? found.suspect.str() : "";
  return origin;
}
