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

/// Whether a library call reads `value` from memory, under any shape.
bool feedsLibraryCall(mlir::Value value);

/// What `SafetyAnalysis` makes of the forward part of `function`.
llvm::DenseMap<mlir::Operation *, Verdict>
judgeForwardOps(mlir::func::FuncOp function, const ir::VariableTable &variables,
                mlir::FloatType half, TensorScanner &scanner);

} // namespace demi

#endif // DEMI_PASSES_PRECISION_DEMIKINDS_H
