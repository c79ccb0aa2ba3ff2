//===- Passes.h - The passes that serve GPU libraries -----------*- C++ -*-===//

#ifndef DEMI_PASSES_LIBRARY_PASSES_H
#define DEMI_PASSES_LIBRARY_PASSES_H

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace demi {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Library/Passes.h.inc"

/// What any module needs before its library calls can run on a GPU.
inline void addLibraryLayoutPasses(mlir::OpPassManager &passes) {
  passes.addNestedPass<mlir::func::FuncOp>(createLayOutConvolutions());
}

} // namespace demi

#endif // DEMI_PASSES_LIBRARY_PASSES_H
