//===- Passes.h - The passes that serve several ranks -----------*- C++ -*-===//

#ifndef DEMI_PASSES_DISTRIBUTE_PASSES_H
#define DEMI_PASSES_DISTRIBUTE_PASSES_H

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"

namespace demi {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Distribute/Passes.h.inc"

} // namespace demi

#endif // DEMI_PASSES_DISTRIBUTE_PASSES_H
