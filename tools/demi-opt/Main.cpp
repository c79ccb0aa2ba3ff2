//===- Main.cpp - Runs single passes on MLIR text -------------------------===//

#include "compiler/MachineCode.h"
#include "compiler/onnx/Import.h"
#include "passes/Distribute/Passes.h"
#include "passes/Library/Passes.h"
#include "passes/Lower/Support.h"
#include "passes/Passes.h"
#include "passes/Recompute/Passes.h"
#include "passes/Tables/Passes.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

namespace {
struct PrintPTX : PassWrapper<PrintPTX, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintPTX)
  PrintPTX() = default;
  PrintPTX(const PrintPTX &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "demi-print-ptx"; }
  StringRef getDescription() const override {
    return "Print the PTX of what demi-emit-gpu-kernels wrote";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    demi::addMachineCodeDialects(registry);
  }
  void runOnOperation() override {
    Operation *kernels = getOperation().lookupSymbol("kernels");
    try {
      if (!kernels || kernels->getName().getStringRef() != "gpu.module")
        throw demi::Error("expects the result of demi-emit-gpu-kernels");
      demi::StageDump none;
      llvm::outs() << demi::compileToPTX(kernels->getRegion(0).front(),
                                         demi::Target::parse(target), none);
    } catch (const demi::Error &error) {
      getOperation().emitError(error.what());
      signalPassFailure();
    }
  }

  Option<std::string> target{*this, "target", llvm::cl::init("cuda")};
};
} // namespace

/// The driver of mlir-opt reads only MLIR, so the model goes through bytecode.
static LogicalResult runOnModel(const std::string &modelPath,
                                StringRef outputPath,
                                DialectRegistry &registry) {
  demi::Model model(modelPath);
  MLIRContext context;
  std::string bytecode, problem;
  llvm::raw_string_ostream stream(bytecode);
  if (failed(writeBytecodeToFile(*demi::importModel(model, context), stream)))
    return failure();
  std::unique_ptr<llvm::ToolOutputFile> output =
      openOutputFile(outputPath, &problem);
  if (!output)
    throw demi::Error(problem);
  if (failed(
          MlirOptMain(output->os(),
                      llvm::MemoryBuffer::getMemBufferCopy(bytecode, modelPath),
                      registry, MlirOptMainConfig::createFromCLOptions())))
    return failure();
  output->keep();
  return success();
}

int main(int argc, char **argv) {
  llvm::cl::opt<bool> importOnnx(
      "import-onnx", llvm::cl::desc("Read the input as an ONNX model"));
  llvm::cl::opt<bool> listOps(
      "list-onnx-ops", llvm::cl::desc("Print the supported ONNX ops as JSON"));
  demi::registerPasses();
  PassRegistration<PrintPTX>();
  demi::registerDistributePasses();
  demi::registerLibraryPasses();
  demi::registerRecomputationPasses();
  demi::registerTablesPasses();
  DialectRegistry registry;
  demi::registerDialects(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "demi's passes, one at a time\n", registry);
  if (listOps) {
    demi::lower::printSupportedOps(llvm::outs());
    return EXIT_SUCCESS;
  }
  try {
    return asMainReturnCode(
        importOnnx ? runOnModel(input, output, registry)
                   : MlirOptMain(argc, argv, input, output, registry));
  } catch (const demi::Error &error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
