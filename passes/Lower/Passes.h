//===- Passes.h - From the onnx dialect to the demi dialect -----*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_PASSES_H
#define DEMI_PASSES_LOWER_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

#include <vector>

namespace demi {

#define GEN_PASS_DECL
#include "passes/Lower/Passes.h.inc"

/// A shape for each input of a graph, in order.
using InputShapes = std::vector<std::vector<int64_t>>;

/// Makes one copy of the graph for each variant.
std::unique_ptr<mlir::Pass>
createBindShapes(llvm::ArrayRef<InputShapes> variants);

/// Turns a module's `onnx.graph` into shared `demi.variable`s and the functions
/// `@forward0`, `@forward1`..., one for each variant.
void addLoweringPasses(mlir::OpPassManager &passes,
                       llvm::ArrayRef<InputShapes> variants);

void registerLowerPasses();

} // namespace demi

#endif // DEMI_PASSES_LOWER_PASSES_H
