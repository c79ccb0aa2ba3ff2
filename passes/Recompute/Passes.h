//===- Passes.h - The passes that trade work for memory ---------*- C++ -*-===//

#ifndef DEMI_PASSES_RECOMPUTE_PASSES_H
#define DEMI_PASSES_RECOMPUTE_PASSES_H

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"

namespace demi {

namespace ir::attr {
/// Strings, on an entry: the nodes whose values its backward pass computes
/// again.
inline constexpr llvm::StringLiteral recomputed = "demi.recomputed";
/// Marks a launch that repeats work of the forward pass.
inline constexpr llvm::StringLiteral repeats = "demi.repeats";
} // namespace ir::attr

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Recompute/Passes.h.inc"

} // namespace demi

#endif // DEMI_PASSES_RECOMPUTE_PASSES_H
