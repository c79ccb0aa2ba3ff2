//===- PlanPrecision.cpp - Half or FP32, op by op -------------------------===//
//
// States a function as a `PlacementProblem`. Casts fuse into kernels, so the
// costs stand for memory traffic, and count elements.
//
//===----------------------------------------------------------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Precision/DemiKinds.h"

#include "llvm/ADT/TypeSwitch.h"

namespace demi {
#define GEN_PASS_DEF_PLANPRECISION
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using Pin = PlacementProblem::Pin;
using NodeId = PlacementProblem::NodeId;

/// A cast between two library calls is a kernel, which reads and writes.
static constexpr int64_t standaloneCastFactor = 4;

/// Whether `value` is FP32 and need not be. Attention's statistics always are.
static bool isFull(Value value) {
  auto attention = value.getDefiningOp<AttentionOp>();
  return elementTypeOf(value).isF32() &&
         !(attention && value == attention.getStatistics());
}

/// Whether the op reads this operand in FP32 even if it is half itself.
static bool staysFull(OpOperand &use) {
  return TypeSwitch<Operation *, bool>(use.getOwner())
      .Case<AttentionOp, AttentionGradOp>([&](auto op) {
        return op.getFullBias() && &use == op.getBiasMutable().begin();
      })
      .Default(false);
}

static bool touchesFloats(Operation *op) {
  return llvm::any_of(op->getOperands(), isFull) ||
         llvm::any_of(op->getResults(), isFull);
}

/// The gradient of the ReLU that ends a residual block. It is certain to be
/// stored, and is read several times.
static bool gatesSumOfGradients(Operation *op) {
  auto gate = dyn_cast<SelectOp>(op);
  Operation *sum = gate ? gate.getOnFalse().getDefiningOp() : nullptr;
  return isa_and_present<BinaryOp>(sum) &&
         sum->hasAttrOfType<UnitAttr>(attr::backward);
}

static void surroundWithCasts(Operation *op, FloatType half) {
  TensorBuilder b(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isFull(operand.get()) && !staysFull(operand))
      operand.set(plannedCast(b.wrap(operand.get()), half));
  b.setInsertionPointAfter(op);
  for (Value result : llvm::make_filter_range(op->getResults(), isFull)) {
    result.setType(typeOf(result).clone(half));
    Value wide = plannedCast(b.wrap(result), b.getF32Type());
    result.replaceAllUsesExcept(wide, wide.getDefiningOp());
  }
}

namespace {
class Planner {
public:
  Planner(func::FuncOp function, DenseMap<Operation *, Verdict> verdicts)
      : function(function), verdicts(std::move(verdicts)) {}

  void plan(FloatType half);

private:
  Pin pinForward(Operation *op);
  Pin pinBackward(Operation *op, NodeId node);
  void addNode(Operation *op);
  void addValue(Value value);

  /// Stands for all that is FP32 and no op: inputs, and weight gradients as
  /// they leave their products.
  static constexpr NodeId outside = 0;

  func::FuncOp function;
  DenseMap<Operation *, Verdict> verdicts;
  PlacementProblem problem{
      .nodes = {{Pin::Full}}, .values = {}, .implications = {}};
  llvm::MapVector<Operation *, NodeId> nodes;
  DenseMap<Attribute, NodeId> forwardNodes;
  DenseSet<Value> weightGradients;
};
} // namespace

Pin Planner::pinForward(Operation *op) {
  auto found = verdicts.find(op);
  if (found == verdicts.end())
    return Pin::Full;
  Verdict verdict = found->second;
  if (verdict.pin == Pin::Half && isa<BatchNormOp>(op))
    emitWarning(op->getLoc(),
                "stays in FP32 against the policy: it has no half form");
  if (!hasHalfForm(op) && verdict.pin != Pin::Full)
    verdict = {Pin::Full, "proved", "it has no half form"};
  verdict.record(op);
  return verdict.pin;
}

Pin Planner::pinBackward(Operation *op, NodeId node) {
  bool refinesWeightGradient =
      llvm::any_of(op->getOperands(), [&](Value value) {
        return weightGradients.contains(value);
      });
  if (refinesWeightGradient || op->hasAttr(attr::weightGradient))
    weightGradients.insert_range(op->getResults());

  NodeId forward = forwardNodes.lookup(op->getAttr(attr::backward));
  OpKind kind = getDemiKind(op);
  if (kind == OpKind::Product)
    return problem.nodes[forward].pin;
  problem.implications.emplace_back(node, forward);
  // The two halves of a pooling share a record of its choices.
  if (isa<PoolGradOp>(op))
    problem.implications.emplace_back(forward, node);
  // A sum of gradients has no forward op, and so follows `outside` into FP32.
  bool follows = hasHalfForm(op) && canFollow(kind) &&
                 (kind != OpKind::Divide || getSplatValue(op->getOperand(1)));
  return follows && !refinesWeightGradient ? Pin::Free : Pin::Full;
}

void Planner::addNode(Operation *op) {
  NodeId node = nodes[op] = problem.nodes.size();
  if (Attribute id = op->getAttr(attr::id))
    forwardNodes[id] = node;
  Pin pin =
      op->hasAttr(attr::backward) ? pinBackward(op, node) : pinForward(op);
  problem.nodes.push_back({pin});
}

void Planner::addValue(Value value) {
  Operation *producer = value.getDefiningOp();
  // A weight is cast as it is loaded, or has a half copy.
  if (!isFull(value) || isa_and_present<ReadOp, ConstantOp>(producer))
    return;
  NodeId node = !producer || producer->hasAttr(attr::weightGradient)
                    ? outside
                    : nodes.lookup(producer);
  PlacementProblem::Value entry{{node}, sizeOf(value)};
  llvm::SmallSetVector<Operation *, 4> readers;
  for (OpOperand &use : value.getUses())
    if (!staysFull(use))
      readers.insert(use.getOwner());
  if (llvm::any_of(value.getUses(), staysFull))
    entry.nodes.push_back(outside);
  for (Operation *reader : readers)
    entry.nodes.push_back(nodes.lookup(reader));

  auto isCall = [](Operation *op) { return op && op->hasTrait<LibraryCall>(); };
  if (isCall(producer) && llvm::any_of(readers, isCall))
    entry.castCost *= standaloneCastFactor;
  // A computed value with several readers is likely to be stored.
  if (readers.size() > 1 && producer && !producer->hasTrait<View>())
    problem.nodes[node].fullCost +=
        (gatesSumOfGradients(producer) ? 3 : 1) * sizeOf(value);
  // What a library call reads or writes is stored and loaded for certain.
  for (Operation *op :
       llvm::concat<Operation *const>(readers, ArrayRef(producer)))
    if (isCall(op))
      problem.nodes[nodes.lookup(op)].fullCost += 2 * sizeOf(value);
  problem.values.push_back(std::move(entry));
}

void Planner::plan(FloatType half) {
  for (Operation &op : function.front())
    if (touchesFloats(&op))
      addNode(&op);
  for (Value input : function.getArguments())
    addValue(input);
  for (Operation *op : llvm::make_first_range(nodes))
    for (Value result : op->getResults())
      addValue(result);

  std::vector<bool> isHalf = problem.solve();
  for (auto [op, node] : nodes)
    if (isHalf[node])
      surroundWithCasts(op, half);
}

namespace {
struct PlanPrecision : demi::impl::PlanPrecisionBase<PlanPrecision> {
  using Base::Base;

  void runOnOperation() override {
    FloatType half = parseHalfType(precision, getOperation());
    if (!half)
      return signalPassFailure();
    VariableTable variables(getOperation());
    TensorScanner scanner;
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function->hasAttr(attr::updateRule))
        Planner(function, judgeForwardOps(function, variables, half, scanner))
            .plan(half);
  }
};
} // namespace
