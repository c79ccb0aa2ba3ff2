//===- Losses.cpp - Losses, as formulas -----------------------------------===//

#include "passes/Step/Losses.h"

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

Loss demi::crossEntropy(Tensor logits, Tensor labels) {
  logits = flattenRows(logits);
  labels = reshape(labels, {labels.size(), 1});
  Tensor terms = logits.builder().make<CrossEntropyOp>(
      labels.type().clone(logits.elementType()), logits.value(),
      labels.value());
  Tensor count = countTrue(namesClass(labels, logits.dim(-1)));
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
