//===- Passes.cpp - Registration ------------------------------------------===//

#include "passes/Passes.h"

#include "dialects/onnx/Ops.h"
#include "passes/Convert/Passes.h"
#include "passes/Lower/Passes.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace demi {
#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"
} // namespace demi

void demi::registerPasses() {
  registerDemiPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  registerConvertPasses();
  registerLowerPasses();
}

void demi::registerDialects(DialectRegistry &registry) {
  registry.insert<ir::DemiDialect, onnx_ir::OnnxDialect, func::FuncDialect>();
}

void demi::loadDialects(MLIRContext &context) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
}
