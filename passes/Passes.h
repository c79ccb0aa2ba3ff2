//===- Passes.h - The passes over the demi dialect --------------*- C++ -*-===//

#ifndef DEMI_PASSES_PASSES_H
#define DEMI_PASSES_PASSES_H

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace demi {

#define GEN_PASS_DECL
#include "passes/Passes.h.inc"

/// Makes every pass known by name, those of `passes/Lower` included.
void registerPasses();

/// The dialects that the passes read.
void registerDialects(mlir::DialectRegistry &registry);
void loadDialects(mlir::MLIRContext &context);

} // namespace demi

#endif // DEMI_PASSES_PASSES_H
