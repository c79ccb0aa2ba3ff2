//===- Update.h - The end of a step -----------------------------*- C++ -*-===//

#ifndef DEMI_PASSES_STEP_UPDATE_H
#define DEMI_PASSES_STEP_UPDATE_H

#include "passes/Step/Accumulation.h"
#include "passes/Step/Optimizers.h"

namespace demi {

/// An entry with no inputs, results or ops, which is in no module yet.
mlir::func::FuncOp buildEntry(mlir::MLIRContext *context, llvm::StringRef kind);

/// Makes `step` check what was found, update the weights, steer the loss scale
/// and return the results of a `train` entry.
mlir::LogicalResult attachUpdate(mlir::func::FuncOp step, Findings found,
                                 ir::VariableTable &variables,
                                 const UpdateRecipe &recipe);

} // namespace demi

#endif // DEMI_PASSES_STEP_UPDATE_H
