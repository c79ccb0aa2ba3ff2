//===- Passes.h - The passes for embedding tables ---------------*- C++ -*-===//

#ifndef DEMI_PASSES_TABLES_PASSES_H
#define DEMI_PASSES_TABLES_PASSES_H

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"

namespace demi {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Tables/Passes.h.inc"

} // namespace demi

#endif // DEMI_PASSES_TABLES_PASSES_H
