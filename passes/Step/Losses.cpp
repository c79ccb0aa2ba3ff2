//===- Losses.cpp - Losses, as formulas -----------------------------------===//

#include "passes/Step/Losses.h"

#include "dialects/demi/Annotations.h"
#include "dialects/demi/Formulas.h"

using namespace demi;
using namespace demi::ir;

static Tensor countTrue(Tensor flags) {
  return reduceAll(ReduceKind::Sum, select(flags, 1.0, 0.0));
}

/// The position of each row's first maximum.
static Tensor argMax(Tensor x) {
  Tensor isLargest = equal(x, reduce(ReduceKind::Max, x, {-1}));
  Tensor positions = x.builder().iota(x.shape(), -1);
  return reduce(ReduceKind::Min,
                select(isLargest, positions, static_cast<double>(x.dim(-1))),
                {-1});
}

Loss demi::meanOf(Tensor terms) {
  auto count = static_cast<double>(terms.size());
  Tensor mean = reduceAll(ReduceKind::Sum, terms) / count;
  return {mean, terms.builder().scalar(count)};
}

/// The division that ends one of ONNX's loss ops, if `loss` is its result.
static BinaryOp findMeanOverLabels(Tensor loss) {
  auto division = stripReshapes(loss).getDefiningOp<BinaryOp>();
  if (!division || division.getKind() != BinaryKind::Div)
    return nullptr;
  SourceNode node = SourceNode::at(division.getLoc());
  if (!node || !(node.op.getValue().contains("SoftmaxCrossEntropyLoss") ||
                 node.op.getValue().contains("NegativeLogLikelihoodLoss")))
    return nullptr;
  return division;
}

Loss demi::ownLoss(Tensor output, int64_t rows) {
  if (output.size() != 1)
    return meanOf(output);
  TensorBuilder &b = output.builder();
  BinaryOp division = findMeanOverLabels(output);
  if (!division)
    return {meanOf(output).mean, b.scalar(static_cast<double>(rows))};
  // With class weights, the count may lie between 0 and 1.
  Tensor total = reshape(b.wrap(division.getLhs()), {}),
         count = reshape(b.wrap(division.getRhs()), {});
  return {total / select(equal(count, 0.0), 1.0, count), count};
}

Loss demi::crossEntropy(Tensor logits, Tensor labels, bool shift,
                        double smoothing) {
  int64_t last = labels.rank() - 1;
  if (shift)
    labels = slice(labels, last, 1, labels.dim(last) - 1);
  // The gradient needs the count. If that waited for the padded labels, which
  // the loss's kernel makes, the gradient could not share that kernel.
  Tensor count = countTrue(namesClass(labels, logits.dim(-1)));
  // Ignoring the last position saves slicing the logits.
  if (shift) {
    mlir::RankedTensorType column = slice(labels, last, 0, 1).type();
    labels =
        concat({labels, labels.builder().splat(ignoredLabel, column)}, last);
  }
  logits = flattenRows(logits);
  labels = reshape(labels, {labels.size(), 1});
  Tensor terms = logits.builder().make<CrossEntropyOp>(
      labels.type().clone(logits.elementType()), logits.value(),
      labels.value());
  if (smoothing > 0) {
    // The mean of all classes' losses is the label's, plus how far its logit
    // lies above the mean logit. So no second softmax is needed.
    double share = smoothing / static_cast<double>(logits.dim(-1));
    Tensor weights = select(oneHot(labels, logits), smoothing - share, -share);
    terms = terms + select(namesClass(labels, logits.dim(-1)),
                           sum(logits * weights, {-1}), 0.0);
  }
  Tensor total = reduceAll(ReduceKind::Sum, terms);
  return {total / maximum(count, 1.0), count,
          countTrue(equal(argMax(logits), labels))};
}

Loss demi::binaryCrossEntropy(Tensor logits, Tensor labels) {
  // No exponential overflows in this form. At 0 `maximum` has the slope 1/2 and
  // `abs` the slope 0, which add up to the true one.
  Tensor softplus = maximum(logits, 0.0);
  softplus = softplus + log(exp(-abs(logits)) + 1.0);
  Loss loss = meanOf(softplus - logits * labels);
  Tensor predicted = logits > 0.0;
  loss.correct = countTrue(~binary(BinaryKind::Xor, predicted, labels > 0.5));
  return loss;
}

Loss demi::meanSquaredError(Tensor output, Tensor labels) {
  Tensor error = output - labels;
  return meanOf(error * error);
}
