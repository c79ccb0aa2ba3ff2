//===- Losses.cpp - Losses that a graph computes itself -------------------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

/// A label that names no class would count as a correct answer. Where labels
/// are an input, the runtime can refuse them before the first step.
static bool tryDeclareRange(Node &node, Tensor labels, int64_t classes) {
  auto input = dyn_cast<BlockArgument>(stripReshapes(labels));
  if (!input)
    return false;
  Shape range = {0, classes - 1};
  if (node.setting("ignore_index"))
    range.push_back(node.integer("ignore_index"));
  return node.function.ranges
      .try_emplace(input, node.b.getDenseI64ArrayAttr(range))
      .second;
}

/// `lossOf` gives each sample's loss from scores with their classes last, and
/// labels with a last axis of 1. An ignored label names no class.
static Tensor lowerLoss(Node &node,
                        function_ref<Tensor(Tensor, Tensor)> lossOf) {
  Tensor scores = moveAxis(node.data(0, 2), 1, -1), labels = node.integers(1);
  int64_t classes = scores.dim(-1);
  node.requireShape(labels, scores.shape().drop_back(), "labels");
  bool isChecked = tryDeclareRange(node, labels, classes);
  Tensor counts = node.fill(1, labels.shape(), node.b.getI1Type());
  if (node.setting("ignore_index")) {
    int64_t ignored = node.integer("ignore_index");
    counts = notEqual(labels, node.constant(ignored, {}));
    if (ignored >= 0)
      labels = select(counts, labels, -1);
  }
  Tensor weights = node.toFloats(counts);
  Tensor losses = reshape(lossOf(scores, insertAxis(labels, labels.rank())),
                          labels.shape());
  // Lookups are checked in each step, so one of ones checks computed labels.
  if (node.has(2) || !isChecked) {
    Tensor table = node.has(2) ? node.floats(2)
                               : node.fill(1, classes, scores.elementType());
    node.requireShape(table, classes, "class weights");
    Tensor indices = select(
        counts, select(labels < 0, static_cast<double>(classes), labels), 0);
    weights = select(counts, gather(table, indices, 0), 0);
    losses = losses * weights;
  }
  StringRef reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none")
    return losses;
  Tensor total = reduceAll(ReduceKind::Sum, losses);
  return reduction == "sum" ? total
                            : total / reduceAll(ReduceKind::Sum, weights);
}

static Tensor crossEntropy(Tensor logits, Tensor labels) {
  return logits.builder().make<CrossEntropyOp>(
      labels.type().clone(logits.elementType()), logits.value(),
      labels.value());
}

static Tensor lowerCrossEntropy(Node &node) {
  if (node.wants(1)) {
    Tensor logits = moveAxis(node.data(0, 2), 1, -1);
    node.set(1, moveAxis(node.b.make<LogSoftmaxOp>(logits.value()), -1, 1));
  }
  return lowerLoss(node, crossEntropy);
}

static Tensor lowerLikelihood(Node &node) {
  return lowerLoss(node, [&](Tensor scores, Tensor labels) {
    // This pair is how older exports spell cross-entropy.
    if (auto softmax = scores.value().getDefiningOp<LogSoftmaxOp>())
      return crossEntropy(node.b.wrap(softmax.getInput()), labels);
    return sum(
        select(equal(node.b.iota(scores.shape(), -1), labels), -scores, 0),
        {-1});
  });
}

void demi::lower::addLossRules(Rules &rules) {
  rules.add("SoftmaxCrossEntropyLoss", 13, lowerCrossEntropy);
  rules.add("NegativeLogLikelihoodLoss", 22, lowerLikelihood);
}
