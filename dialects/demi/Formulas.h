//===- Formulas.h - What composites are made of -----------------*- C++ -*-===//
//
// The parts that a composite's decomposition and its gradient have in common.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_DIALECTS_DEMI_FORMULAS_H
#define DEMI_DIALECTS_DEMI_FORMULAS_H

#include "dialects/demi/Tensor.h"

namespace demi::ir {

Tensor inverseDeviation(Tensor variance, llvm::APFloat epsilon);

/// The result of `normalize`, and the factor that scaled each row.
struct Standardized {
  Tensor value, inverseDeviation;
};
Standardized standardize(Tensor x, llvm::APFloat epsilon);

/// The constants of GELU's approximation, `tanh(linear * x + cubic * x^3)`.
inline constexpr double geluLinear = 0.7978845608028654;
inline constexpr double geluCubic = 0.044715 * geluLinear;

/// What GELU multiplies `x` by: the normal distribution function.
Tensor geluGate(Tensor x, bool useTanh);

/// Whether each of `labels` names one of `classes` classes.
Tensor namesClass(Tensor labels, int64_t classes);
/// True at each row's label, in the shape of `logits`.
Tensor oneHot(Tensor labels, Tensor logits);

/// `x` as a matrix with a column for each position of its last axis.
Tensor flattenRows(Tensor x);

} // namespace demi::ir

#endif // DEMI_DIALECTS_DEMI_FORMULAS_H
