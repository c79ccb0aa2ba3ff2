//===- GivenBackward.h - A backward pass that the model brings --*- C++ -*-===//

#ifndef DEMI_PASSES_AUTODIFF_GIVENBACKWARD_H
#define DEMI_PASSES_AUTODIFF_GIVENBACKWARD_H

#include "dialects/demi/VariableTable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Whether a `train` entry writes gradients; see passes/TrainingStep.h.
bool hasGivenBackward(mlir::func::FuncOp function,
                      const ir::VariableTable &variables);

/// Leaves such an entry as autodiff would: with the gradients as results, and
/// with its backward ops marked.
void adoptGivenBackward(mlir::func::FuncOp function,
                        ir::VariableTable &variables);

} // namespace demi

#endif // DEMI_PASSES_AUTODIFF_GIVENBACKWARD_H
