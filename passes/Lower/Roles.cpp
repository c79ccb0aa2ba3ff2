//===- Roles.cpp - Which initializers are trained -------------------------===//

#include "passes/Lower/Roles.h"

#include "dialects/demi/Annotations.h"
#include "passes/FrozenWeights.h"
#include "passes/Lower/GraphQueries.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <cstring>

using namespace mlir;
using namespace demi::lower;
using namespace demi::onnx_ir;
using demi::ir::Role;

/// The smallest magnitude that models use for "masked out".
static constexpr float minMaskMagnitude = 1e4;

static bool stopsGradient(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isOneOf(op, {"Cast"})) {
    auto to =
        dyn_cast_if_present<IntegerAttr>(findSetting(cast<NodeOp>(op), "to"));
    return to && !isa<FloatType>(getElementType(to.getInt(), op->getContext()));
  }
  if (isOneOf(op, {"Dropout", "Pad", "Resize", "Upsample"}))
    return use.getOperandNumber() > 0;
  if (isOneOf(op, {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}))
    return use.getOperandNumber() > 0;
  return ignoresValues(use) ||
         isOneOf(op, {"Equal", "Less", "LessOrEqual", "Greater",
                      "GreaterOrEqual", "IsNaN", "IsInf", "Floor", "Ceil",
                      "Round", "Sign", "ArgMax", "ArgMin", "Range", "OneHot"});
}

static bool isRunningStatistic(OpOperand *use) {
  return isOneOf(use->getOwner(), {"BatchNormalization"}) &&
         use->getOperandNumber() >= 3;
}

static bool onlyFeed(ArrayRef<OpOperand *> uses,
                     std::initializer_list<StringRef> types) {
  return llvm::all_of(
      uses, [&](OpOperand *use) { return isOneOf(use->getOwner(), types); });
}

static bool isAddedToScores(OpOperand *use) {
  return isOneOf(use->getOwner(), {"Add"}) &&
         llvm::all_of(use->getOwner()->getUsers(), [](Operation *user) {
           return isOneOf(user, {"Softmax"});
         });
}

/// The distinct values among the first `count` of a tensor, sorted, or none if
/// there are more than two.
static SmallVector<float, 2> findLevels(ElementsAttr values,
                                        size_t count = SIZE_MAX) {
  SmallVector<char> storage;
  ArrayRef<char> bytes = demi::ir::getBytes(values, storage);
  SmallVector<float, 2> levels;
  for (size_t i = 0; i < std::min(count, bytes.size() / sizeof(float)); ++i) {
    float value = 0;
    std::memcpy(&value, &bytes[i * sizeof(float)], sizeof(float));
    if (llvm::is_contained(levels, value))
      continue;
    if (levels.size() == 2 || std::isnan(value))
      return {};
    levels.push_back(value);
  }
  llvm::sort(levels);
  return levels;
}

static bool isMask(ArrayRef<float> levels, ArrayRef<OpOperand *> uses) {
  if (levels == ArrayRef<float>{0, 1})
    return onlyFeed(uses, {"Mul", "Sub", "Where", "Equal", "ReduceSum"});
  return !levels.empty() && levels.front() <= -minMaskMagnitude &&
         onlyFeed(uses, {"Add", "Mul", "Where", "Max", "Min", "Attention"});
}

/// Sines or cosines by position, where position 0 has the angle 0.
static bool isRotaryTable(ElementsAttr values, ArrayRef<OpOperand *> uses) {
  SmallVector<float, 2> first =
      findLevels(values, values.getShapedType().getShape().back());
  return onlyFeed(uses, {"Mul", "RotaryEmbedding"}) && first.size() == 1 &&
         (first[0] == 0 || first[0] == 1) && findLevels(values).empty();
}

RoleAnalysis::RoleAnalysis(GraphOp graph) {
  SmallVector<Operation *> ops;
  graph.walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    findDataFlow(op);
  for (Operation *op : llvm::reverse(ops))
    findReach(op);
  for (InitializerOp initializer : graph.getOps<InitializerOp>())
    (initializer.getKind() ? hasTags : hasUntagged) = true;
}

void RoleAnalysis::findDataFlow(Operation *op) {
  auto input = dyn_cast<InputOp>(op);
  auto declared = input ? dyn_cast<TensorType>(input.getDeclared()) : nullptr;
  if ((declared && isa<FloatType>(declared.getElementType())) ||
      op->getNumRegions() > 0 ||
      llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
        return !ignoresValues(use) && fromFloatData.contains(use.get());
      }))
    fromFloatData.insert_range(op->getResults());
}

void RoleAnalysis::findReach(Operation *op) {
  Reach onward = isa<OutputOp>(op) ? Reach::WithGradient : Reach::Never;
  for (Value result : op->getResults())
    onward = std::max(onward, reach.lookup(result));
  if (onward == Reach::Never)
    return;
  if (onward == Reach::AsFixedAngle && !onlyRearranges(op) &&
      !isOneOf(op, {"Mul", "Div", "MatMul", "Einsum", "Concat"}))
    onward = Reach::WithGradient;
  if (onward == Reach::WithGradient && isOneOf(op, {"Sin", "Cos"}) &&
      !fromFloatData.contains(op->getResult(0)))
    onward = Reach::AsFixedAngle;
  for (OpOperand &use : op->getOpOperands()) {
    Reach &known = reach[use.get()];
    known =
        std::max(known, stopsGradient(use) ? Reach::WithoutGradient : onward);
  }
}

bool demi::lower::isExportersName(StringRef name) {
  return name.starts_with("onnx::") ||
         (name.consume_front("val_") && llvm::all_of(name, llvm::isDigit));
}

std::optional<Role> demi::lower::findTracedRole(InitializerOp initializer) {
  return llvm::StringSwitch<std::optional<Role>>(
             initializer.getKind().value_or(""))
      .Case("TRAINED", Role::Parameter)
      .Case("FROZEN", Role::Frozen)
      .Case("STATISTIC", Role::Statistic)
      .Default(std::nullopt);
}

bool RoleAnalysis::isExportersOwn(InitializerOp initializer) const {
  return !initializer.getKind() &&
         (hasTags || isExportersName(initializer.getLabel()));
}

bool RoleAnalysis::canTrain(InitializerOp initializer) const {
  return reach.lookup(initializer) > Reach::WithoutGradient &&
         llvm::none_of(findUses(initializer), isRunningStatistic);
}

bool RoleAnalysis::mayBeScalarWeight(InitializerOp initializer) const {
  auto values = dyn_cast<ElementsAttr>(initializer.getValue());
  return values && isa<FloatType>(values.getElementType()) &&
         values.getShapedType().getRank() == 0 && !initializer.getKind() &&
         !isExportersOwn(initializer) && canTrain(initializer);
}

RoleAnalysis::Verdict RoleAnalysis::classify(InitializerOp initializer,
                                             ElementsAttr values) const {
  auto frozen = [](StringRef reason) { return Verdict{Role::Frozen, reason}; };
  if (auto selected =
          initializer->getAttrOfType<BoolAttr>(ir::attr::selected)) {
    auto reason = initializer->getAttrOfType<StringAttr>(ir::attr::reason);
    return selected.getValue() ? Verdict()
                               : frozen(reason ? reason.getValue() : "");
  }
  if (std::optional<Role> role = findTracedRole(initializer))
    return {*role, role == Role::Frozen      ? "it is frozen, or a buffer"
                   : role == Role::Statistic ? "the module's forward updates it"
                                             : ""};
  SmallVector<OpOperand *> uses = findUses(initializer);
  if (llvm::any_of(uses, isRunningStatistic))
    return {Role::Statistic, "a running statistic of batch norm"};
  std::optional<StringRef> kind = initializer.getKind();
  if (kind && kind != "PARAMETER")
    return frozen(kind == "BUFFER" ? "the exporter tagged it as a buffer"
                                   : "the exporter tagged it as a constant");
  Reach how = reach.lookup(initializer);
  if (how == Reach::Never)
    return frozen("no output depends on it");
  ArrayRef<int64_t> shape = values.getShapedType().getShape();
  if (!kind && shape.empty())
    return frozen("a scalar that is not tagged as a parameter");
  if (how == Reach::WithoutGradient)
    return frozen("no gradient can reach it");
  if (kind)
    return {};

  if (how == Reach::AsFixedAngle &&
      llvm::is_contained(shape, values.getNumElements()))
    return frozen("the frequencies of a position embedding");
  SmallVector<float, 2> levels = findLevels(values);
  if (isMask(levels, uses))
    return frozen("a mask");
  if (!isExportersOwn(initializer))
    return {};

  if (levels.size() == 1 && (onlyFeed(uses, {"Where", "Attention"}) ||
                             llvm::all_of(uses, isAddedToScores)))
    return frozen("a mask");
  if (isRotaryTable(values, uses))
    return frozen("a table of a rotary embedding");
  if (values.getNumElements() == 1 &&
      !onlyFeed(uses, {"Conv", "Gemm", "MatMul", "PRelu"}))
    return frozen("a scalar that the exporter computed");
  return {};
}

bool RoleAnalysis::looksMerged(InitializerOp initializer,
                               ElementsAttr values) const {
  if (findLevels(values).size() != 1 || findUses(initializer).size() < 2)
    return false;
  // The legacy exporter gives each lost name an `Identity`. Dynamo merges in
  // the pass that also folds, which tells that from a module that is used
  // twice.
  return (hasTags && hasUntagged) ||
         llvm::any_of(initializer->getUsers(), [](Operation *user) {
           return isOneOf(user, {"Identity"});
         });
}
