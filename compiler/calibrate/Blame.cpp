//===- Blame.cpp - Tracing an output's error to nodes ---------------------===//
//
// Rounding errors are nearly independent, so their squares add. The probes give
// two of them for each value: the error that it arrives with, and the one that
// its own rounding adds. Blame starts at the failing outputs and flows against
// the edges. Each rounding keeps its part, and each node divides the rest among
// its operands by their errors. Since these are measured, a node that amplifies
// an error, as a cancelling difference does, draws the blame to its operands.
//
//===----------------------------------------------------------------------===//

#include "compiler/calibrate/Blame.h"

#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Annotations.h"
#include "passes/Precision/OnnxKinds.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::calibration;
using namespace demi::onnx_ir;

/// The FLOPs that a product does in the time it takes to move one element.
static constexpr double flopsPerElement = 8;
/// A sum with less than this part of its operands' errors has cancelled some.
/// Between this and 1, the difference may be the sketches' noise.
static constexpr double cancellation = 0.6;
/// A rounding joins a suspect if it brings this part of its blame per work.
static constexpr double poorValue = 0.25;
/// Bounds the search for the nodes that would round a value again.
static constexpr size_t maxCarriers = 64;

bool calibration::canWiden(NodeOp node) {
  return node->hasAttr(attr::half) && !node->hasAttr(ir::attr::pin);
}

double calibration::estimateWork(NodeOp node, const Run &reference) {
  SmallVector<const Run::Probe *> operands;
  double moved = 0, made = 0;
  for (OpOperand &operand : node->getOpOperands())
    if (const Run::Probe *probe = reference[&operand]) {
      operands.push_back(probe);
      moved += double(probe->elements);
    }
  for (Value result : node.getResults())
    if (const Run::Probe *probe = reference[result])
      made += double(probe->elements);
  double work = 1 + flopsPerElement * (moved + made);
  if (!isOnnxProduct(node) || operands.size() < 2 || made == 0)
    return work;

  ArrayRef<int64_t> left = operands[0]->shape, right = operands[1]->shape;
  auto size = [](ArrayRef<int64_t> shape) {
    return double(ShapedType::getNumElements(shape));
  };
  if (node.getOpType() == "MatMul" && !left.empty())
    return work + 2 * made * double(left.back());
  if (node.getOpType().ends_with("Conv") && !right.empty())
    return work + 2 * made * size(right.drop_front());
  // This is exact for two matrices, however they are transposed.
  return work +
         2 * std::sqrt(double(operands[0]->elements) * size(right) * made);
}

/// Whether the node passes on its operands' absolute errors. The others are
/// taken to pass on relative ones.
static bool isAdditive(NodeOp node) {
  static constexpr StringLiteral ops[] = {
      "Add",  "Concat",      "Equal", "Greater", "GreaterOrEqual",
      "Less", "LessOrEqual", "Max",   "Mean",    "Min",
      "Sub",  "Sum",         "Where"};
  return llvm::is_contained(ops, node.getOpType());
}

static bool readsShapeOnly(NodeOp node) {
  return node.getOpType() == "Shape" || node.getOpType() == "Size";
}

static double divide(double part, double whole) {
  return whole > 0 ? part / whole : 0;
}

namespace {
class Tracer {
public:
  Tracer(const Run &reference, const Run &run)
      : reference(reference), run(run) {}

  std::vector<Suspect> trace(GraphOp graph, ArrayRef<Failure> failures) {
    graph.walk([&](Operation *op) {
      for (Value result : op->getResults()) {
        values.push_back(result);
        inherited[result] = findInheritedError(result);
      }
    });
    for (const Failure &failure : failures)
      seed(failure, 1.0 / double(failures.size()));
    for (Value value : llvm::reverse(values))
      if (Blame amount = blames.lookup(value); amount.share > 0)
        passBack(value, amount);
    return rank();
  }

private:
  using Nodes = llvm::SmallSetVector<NodeOp, 2>;

  struct Blame {
    double share = 0;
    OutputOp output = {};
    /// The part of the value's error that does not cancel on its way there.
    double surviving = 1;

    void add(Blame other) {
      if (other.share <= 0)
        return;
      surviving = (share * surviving + other.share * other.surviving) /
                  (share + other.share);
      if (other.share > share)
        output = other.output;
      share += other.share;
    }
    Blame operator*(double factor) const {
      return {share * factor, output, surviving};
    }
  };

  /// Whether inf or NaN arrives that the FP32 model does not have there.
  bool isBroken(Site site) const {
    return run[site] && reference[site] &&
           run[site]->nonFinite > reference[site]->nonFinite;
  }

  /// Like the other errors, it is squared and relative to the value's own.
  double getRoundingError(Site site) const {
    if (!run[site] || !run[site]->rounds)
      return 0;
    const Run::Probe &probe = isBroken(site) ? *reference[site] : *run[site];
    return divide(probe.loss, probe.energy);
  }

  /// A value that became zero or infinite is wholly wrong, however small a part
  /// of the tensor's norm it is. That matters to a logarithm or a quotient.
  double getRoundingBlame(Site site) const {
    double error = getRoundingError(site);
    if (!seeksNonFinite || !run[site] || !run[site]->rounds)
      return error;
    const Run::Probe &probe = isBroken(site) ? *reference[site] : *run[site];
    return error + divide(double(probe.flushed + probe.overflowed),
                          double(probe.elements));
  }

  double getError(Value value) const {
    return inherited.lookup(value) + getRoundingError(value);
  }

  /// The uses that a value is computed from. Those that carry a value from one
  /// iteration to the next are left out, as they lead to the same nodes again.
  static SmallVector<OpOperand *> getSources(Value value) {
    Operation *op = value.getDefiningOp();
    auto node = dyn_cast<NodeOp>(isa<InputOp>(op) ? op->getParentOp() : op);
    if (!node || readsShapeOnly(node))
      return {};
    SmallVector<OpOperand *> sources;
    // The last outputs of a subgraph are the node's results.
    size_t fromEnd =
        op->getNumResults() - cast<OpResult>(value).getResultNumber();
    for (Region &region : op->getRegions()) {
      auto outputs = llvm::to_vector(region.getOps<OutputOp>());
      if (fromEnd <= outputs.size())
        sources.push_back(&outputs.end()[-fromEnd].getValueMutable());
    }
    llvm::append_range(sources,
                       llvm::make_pointer_range(node->getOpOperands()));
    return sources;
  }

  bool isMeasured(Value value) const {
    return run[value] && reference[value] && !isBroken(value);
  }

  double findInheritedError(Value value) const {
    if (isMeasured(value))
      return divide(run[value]->getSquaredDistance(*reference[value]),
                    std::max(reference[value]->energy, run[value]->energy));
    // Integers, sequences and broken values get that of their worst operand.
    double error = 0;
    for (OpOperand *use : getSources(value))
      error = std::max(error, getError(use->get()) + getRoundingError(use));
    return error;
  }

  /// Blame for inf and NaN starts where they are first made. That hides what
  /// the same code does in later layers, so nodes of the same op type share it.
  void seed(const Failure &failure, double share) {
    SmallVector<Value> starts;
    if (failure.hasNewNonFinite) {
      seeksNonFinite = true;
      auto isBrokenUse = [&](OpOperand *use) {
        return isBroken(use) || isBroken(use->get());
      };
      DenseSet<StringAttr> culprits;
      for (Value value : values) {
        auto node = value.getDefiningOp<NodeOp>();
        if (!node || !isBroken(value))
          continue;
        if (llvm::none_of(getSources(value), isBrokenUse))
          culprits.insert(node.getOpTypeAttr());
        if (culprits.contains(node.getOpTypeAttr()))
          starts.push_back(value);
      }
    }
    OutputOp output = failure.output;
    double surviving = failure.blamesNearest && !starts.empty() ? 1e-20 : 1;
    if (starts.empty())
      starts.push_back(output.getValue());
    for (Value value : starts)
      blames[value].add({share / double(starts.size()), output, surviving});
  }

  /// Takes from `blame` what is due to a rounding that adds the error `own` to
  /// an `earlier` one. Where part of the error cancels later, the earlier part
  /// is taken to be that, since two values share only their past.
  static Blame take(Blame &blame, double own, double earlier) {
    double felt = blame.surviving * (own + earlier);
    double part = std::min(1.0, divide(own, felt));
    Blame taken = blame * part;
    blame.share -= taken.share;
    blame.surviving = divide(std::max(0.0, felt - own), earlier);
    return taken;
  }

  void passBack(Value value, Blame blame) {
    double arriving = inherited.lookup(value);
    accuse(value.getDefiningOp(), value,
           take(blame, getRoundingBlame(value), arriving));

    auto node = value.getDefiningOp<NodeOp>();
    bool adds = node && isAdditive(node);
    auto getMeanSquare = [&](std::initializer_list<Site> sites) {
      for (Site site : sites)
        if (const Run::Probe *probe = reference[site])
          return divide(probe->energy, double(probe->elements));
      return 1.0;
    };
    SmallVector<OpOperand *> sources = getSources(value);
    SmallVector<double> scales, errors;
    double own = 0, earlier = 0;
    for (OpOperand *use : sources) {
      scales.push_back(adds ? getMeanSquare({use, use->get(), value}) : 1);
      errors.push_back(inherited.lookup(use->get()) +
                       getRoundingBlame(use->get()));
      own += scales.back() * getRoundingBlame(use);
      earlier += scales.back() * errors.back();
    }
    // An error beyond that of a loop's operands is from earlier iterations.
    if (!node)
      earlier = std::max(earlier, arriving);
    if (adds && isMeasured(value)) {
      double left = divide(arriving * getMeanSquare({value}), own + earlier);
      if (left < cancellation)
        blame.surviving *= left;
    }

    Blame narrowing = take(blame, own, earlier);
    for (auto [use, scale, error] : llvm::zip(sources, scales, errors)) {
      Blame here = narrowing * divide(scale * getRoundingBlame(use), own);
      Blame before = blame * divide(scale * error, earlier);
      if (here.share + before.share > 0)
        blamed.insert(use);
      accuse(use->getOwner(), carries(use->get(), value) ? value : Value(),
             here);
      blames[use->get()].add(before);
    }
  }

  /// Whether `result` only moves or selects the rounded values of `operand`. A
  /// difference of close values is exact too, but needs far fewer bits.
  bool carries(Value operand, Value result) const {
    if (!run[result] || run[result]->loss > 0 || isBroken(result))
      return false;
    auto node = result.getDefiningOp<NodeOp>();
    return !node || !isAdditive(node) || !run[operand] ||
           run[result]->largest >= run[operand]->largest / 2;
  }

  /// Adds the half nodes that would round `value` if it came to them in FP32.
  void addCarriers(Value value, Nodes &nodes) const {
    llvm::SetVector<Value> carried;
    carried.insert(value);
    for (size_t i = 0; i < std::min(carried.size(), maxCarriers); ++i)
      for (OpOperand &use : carried[i].getUses()) {
        if (!blamed.contains(&use))
          continue;
        if (run[&use] && run[&use]->rounds)
          nodes.insert(cast<NodeOp>(use.getOwner()));
        for (Value result : use.getOwner()->getResults())
          if (carries(use.get(), result))
            carried.insert(result);
      }
  }

  /// Records that `op` rounds something, which its result `carrier` then holds.
  /// That is null if the op computes new values from what it rounded.
  void accuse(Operation *op, Value carrier, Blame blame) {
    if (blame.share <= 0)
      return;
    totalShare += blame.share;
    Nodes nodes;
    nodes.insert(cast<NodeOp>(op));
    if (carrier)
      addCarriers(carrier, nodes);
    if (!llvm::all_of(nodes, canWiden))
      return;
    NodeOp dearest = *llvm::max_element(nodes, [&](NodeOp a, NodeOp b) {
      return estimateWork(a, reference) < estimateWork(b, reference);
    });
    groups[dearest].push_back(
        {nodes.takeVector(), blame.share, 0, blame.output});
  }

  /// Widening a product ends several roundings at once, so those with the same
  /// dearest node make one suspect. One that is not worth the further nodes it
  /// needs stays apart.
  void merge(std::vector<Suspect> group, std::vector<Suspect> &suspects) const {
    llvm::stable_sort(group, [](const Suspect &a, const Suspect &b) {
      return a.share > b.share;
    });
    Nodes nodes;
    Suspect merged{{}, 0, 0, group.front().output};
    for (Suspect &each : group) {
      for (NodeOp node : each.nodes)
        each.work += nodes.contains(node) ? 0 : estimateWork(node, reference);
      if (each.share * merged.work < poorValue * merged.share * each.work) {
        suspects.push_back(each);
        continue;
      }
      nodes.insert_range(each.nodes);
      merged.share += each.share;
      merged.work += each.work;
    }
    merged.nodes = nodes.takeVector();
    suspects.push_back(merged);
  }

  std::vector<Suspect> rank() const {
    std::vector<Suspect> suspects;
    for (const auto &[dearest, group] : groups)
      merge(group, suspects);
    for (Suspect &suspect : suspects)
      suspect.share /= totalShare;
    llvm::stable_sort(suspects, [](const Suspect &a, const Suspect &b) {
      return a.share / a.work > b.share / b.work;
    });
    return suspects;
  }

  const Run &reference, &run;
  bool seeksNonFinite = false;
  /// Each after those that it is computed from.
  std::vector<Value> values;
  /// The error of each value before its own rounding.
  DenseMap<Value, double> inherited;
  DenseMap<Value, Blame> blames;
  /// The uses that blame has flowed through.
  DenseSet<OpOperand *> blamed;
  /// Single roundings, by their dearest node.
  llvm::MapVector<Operation *, std::vector<Suspect>> groups;
  double totalShare = 0;
};
} // namespace

std::vector<Suspect> calibration::findSuspects(GraphOp graph,
                                               const Run &reference,
                                               const Run &run,
                                               ArrayRef<Failure> failures) {
  return Tracer(reference, run).trace(graph, failures);
}
