//===- Formulas.cpp - What composites are made of -------------------------===//

#include "dialects/demi/Formulas.h"

#include <numbers>

namespace demi::ir {

Tensor inverseDeviation(Tensor variance, llvm::APFloat epsilon) {
  return 1.0 / sqrt(variance + epsilon.convertToDouble());
}

Standardized standardize(Tensor x, llvm::APFloat epsilon) {
  Tensor centered = x - mean(x, {-1});
  Tensor factor = inverseDeviation(mean(centered * centered, {-1}), epsilon);
  return {centered * factor, factor};
}

Tensor geluGate(Tensor x, bool useTanh) {
  Tensor odd = useTanh ? tanh(x * (x * x * geluCubic + geluLinear))
                       : erf(x * (1 / std::numbers::sqrt2));
  return odd * 0.5 + 0.5;
}

Tensor namesClass(Tensor labels, int64_t classes) {
  Tensor notNegative = labels >= 0.0;
  return notNegative & (labels < static_cast<double>(classes));
}

Tensor oneHot(Tensor labels, Tensor logits) {
  return equal(logits.builder().iota(logits.shape(), -1), labels);
}

Tensor flattenRows(Tensor x) {
  return reshape(x, {x.size() / x.dim(-1), x.dim(-1)});
}

} // namespace demi::ir
