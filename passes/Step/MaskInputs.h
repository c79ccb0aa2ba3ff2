//===- MaskInputs.h - Inputs in which -inf is no fault ----------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_MASKINPUTS_H
#define DEMI_PASSES_STEP_MASKINPUTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Marks an argument that `markMaskInputs` found.
inline constexpr llvm::StringLiteral maskInputAttr = "demi.mask";

/// Marks the float arguments that are only added to the scores of a softmax.
/// Call it before autodiff.
void markMaskInputs(mlir::func::FuncOp function);

} // namespace demi

#endif // DEMI_PASSES_STEP_MASKINPUTS_H
