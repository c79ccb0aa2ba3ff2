//===- PlanOnnxPrecision.cpp - Half or FP32, node by node -----------------===//
//
// States an ONNX graph as a `PlacementProblem`. Here every cast is a node that
// runs by itself, so their number counts first, and their size breaks ties.
//
//===----------------------------------------------------------------------===//

#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Annotations.h"
#include "passes/Passes.h"
#include "passes/Precision/OnnxKinds.h"

#include <cmath>

namespace demi {
#define GEN_PASS_DEF_PLANONNXPRECISION
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using Pin = PlacementProblem::Pin;
using NodeId = PlacementProblem::NodeId;

static constexpr int64_t costOfCast = 1024;
/// Halving a table is worth a cast after its lookup, and another.
static constexpr int64_t costOfFullTable = 3 * costOfCast;
/// What an axis of unknown size counts as.
static constexpr int64_t nominalSize = 32;

static bool isFull(Value value) {
  TensorType type = getKnownType(value);
  return type && type.getElementType().isF32();
}

static bool readsEitherType(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return node && !node.getDomain() && op->hasAttr(attr::narrows) &&
         llvm::is_contained({"Cast", "CastLike", "Shape", "Size"},
                            node.getOpType());
}

static int64_t getCastCost(Value value) {
  TensorType type = getKnownType(value);
  double bits = type.hasRank() ? 0 : 16;
  for (int64_t size : type.hasRank() ? type.getShape() : ArrayRef<int64_t>())
    bits += std::log2(ShapedType::isDynamic(size) ? nominalSize
                                                  : std::max<int64_t>(size, 1));
  return costOfCast + std::lround(bits);
}

namespace {
class Planner {
public:
  void plan(GraphOp graph, const DenseMap<Operation *, Verdict> &verdicts);

private:
  /// Stands for all that is FP32 whatever the plan: the graph's borders, and
  /// whatever a node's half form leaves alone.
  static constexpr NodeId outside = 0;

  void addNode(NodeOp node, const Verdict *verdict);
  void addValue(OpResult value);
  /// `slot` counts operands, and then results.
  NodeId getNode(Operation *op, unsigned slot) const;

  PlacementProblem problem{
      .nodes = {{Pin::Full}}, .values = {}, .implications = {}};
  llvm::MapVector<Operation *, NodeId> nodes;
  DenseSet<NodeId> needHalfReaders;
};
} // namespace

void Planner::addNode(NodeOp node, const Verdict *verdict) {
  node->removeAttr(attr::half);
  if (!verdict ||
      llvm::none_of(llvm::concat<Value>(node.getInputs(), node.getOutputs()),
                    isFull))
    return;
  if (!getNarrowed(node).empty()) {
    verdict->record(node);
    NodeId id = nodes[node] = problem.nodes.size();
    problem.nodes.push_back({verdict->pin, getOnnxKind(node) == OpKind::Lookup
                                               ? costOfFullTable
                                               : 0});
    if (verdict->needsHalfReaders)
      needHalfReaders.insert(id);
    return;
  }
  auto given = node->getAttrOfType<StringAttr>(attr::noHalfForm);
  std::string reason = given ? given.str() : "it has no half form";
  if (node->getAttr(ir::attr::pin) ==
      StringAttr::get(node.getContext(), "half"))
    emitWarning(node.getLoc())
        << "stays in FP32 against the policy: " << reason;
  if (node->hasAttr(ir::attr::pin) && verdict->pin == Pin::Full)
    verdict->record(node);
  else
    Verdict{Pin::Full, "proved", reason}.record(node);
}

NodeId Planner::getNode(Operation *op, unsigned slot) const {
  NodeId node = nodes.lookup(op);
  return node != outside &&
                 op->getAttrOfType<DenseBoolArrayAttr>(attr::narrows)[slot]
             ? node
             : outside;
}

void Planner::addValue(OpResult value) {
  if (!isFull(value) || isStoredTensor(value))
    return;
  Operation *owner = value.getOwner();
  NodeId producer =
      getNode(owner, owner->getNumOperands() + value.getResultNumber());
  PlacementProblem::Value entry{{producer}, getCastCost(value)};
  for (OpOperand &use : value.getUses()) {
    if (readsEitherType(use.getOwner()) && !needHalfReaders.contains(producer))
      continue;
    entry.nodes.push_back(getNode(use.getOwner(), use.getOperandNumber()));
    if (needHalfReaders.contains(producer))
      problem.implications.emplace_back(producer, entry.nodes.back());
  }
  problem.values.push_back(std::move(entry));
}

void Planner::plan(GraphOp graph,
                   const DenseMap<Operation *, Verdict> &verdicts) {
  graph.walk([&](NodeOp node) {
    auto found = verdicts.find(node);
    addNode(node, found == verdicts.end() ? nullptr : &found->second);
  });
  graph.walk([&](Operation *op) {
    for (OpResult result : op->getResults())
      addValue(result);
  });
  std::vector<bool> isHalf = problem.solve();
  for (auto [op, node] : nodes)
    if (isHalf[node])
      op->setAttr(attr::half, UnitAttr::get(op->getContext()));
}

namespace {
struct PlanOnnxPrecision
    : demi::impl::PlanOnnxPrecisionBase<PlanOnnxPrecision> {
  using Base::Base;

  void runOnOperation() override {
    FloatType half = parseHalfType(precision, getOperation());
    if (!half)
      return signalPassFailure();
    TensorScanner scanner;
    for (auto graph : getOperation().getOps<GraphOp>()) {
      SafetyAnalysis analysis(half, scanner);
      addGraph(analysis, graph);
      Planner().plan(graph, analysis.judge());
    }
  }
};
} // namespace
