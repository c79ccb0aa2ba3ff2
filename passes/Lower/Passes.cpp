//===- Passes.cpp - The lowering pipeline ---------------------------------===//

#include "passes/Lower/Passes.h"

namespace demi {
#define GEN_PASS_REGISTRATION
#include "passes/Lower/Passes.h.inc"

void addLoweringPasses(mlir::OpPassManager &passes,
                       llvm::ArrayRef<InputShapes> variants) {
  passes.addPass(createBindShapes(variants));
  passes.addPass(createLowerOnnx());
  passes.addPass(createFoldConstants());
  passes.addNestedPass<mlir::func::FuncOp>(createRecognizeComposites());
}

void registerLowerPasses() {
  registerLoweringPasses();
  mlir::PassPipelineRegistration<>(
      "onnx-to-demi",
      "Lower a graph with static inputs, and fold its constants",
      [](mlir::OpPassManager &passes) { addLoweringPasses(passes, {}); });
}

} // namespace demi
