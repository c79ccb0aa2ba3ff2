//===- DemiKinds.h - The demi dialect, for the analysis ---------*- C++ -*-===//

#ifndef DEMI_PASSES_PRECISION_DEMIKINDS_H
#define DEMI_PASSES_PRECISION_DEMIKINDS_H

#include "dialects/demi/VariableTable.h"
#include "passes/Precision/Safety.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

OpKind getDemiKind(mlir::Operation *op);

/// Whether the op could take half operands and give half results.
bool hasHalfForm(mlir::Operation *op);

/// Adds the forward part of `function`.
void addForwardOps(SafetyAnalysis &analysis, mlir::func::FuncOp function,
                   const ir::VariableTable &variables);

} // namespace demi

#endif // DEMI_PASSES_PRECISION_DEMIKINDS_H
