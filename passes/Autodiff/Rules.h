//===- Rules.h - The gradient of each op ------------------------*- C++ -*-===//

#ifndef DEMI_PASSES_AUTODIFF_RULES_H
#define DEMI_PASSES_AUTODIFF_RULES_H

#include "dialects/demi/Tensor.h"

namespace demi {

/// One for each leading operand; null where no gradient flows.
using OperandGradients = llvm::SmallVector<ir::Tensor, 2>;

/// Builds the gradients by the operands of `op`, from the one by its first
/// result. The caller erases those that it does not need. Fails if `op` has no
/// rule.
mlir::FailureOr<OperandGradients> differentiate(mlir::Operation *op,
                                                ir::Tensor gradient);

} // namespace demi

#endif // DEMI_PASSES_AUTODIFF_RULES_H
