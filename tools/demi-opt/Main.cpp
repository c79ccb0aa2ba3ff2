//===- Main.cpp - Runs single passes on MLIR text -------------------------===//

#include "compiler/onnx/Import.h"
#include "passes/Library/Passes.h"
#include "passes/Passes.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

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
  demi::registerPasses();
  demi::registerLibraryPasses();
  DialectRegistry registry;
  demi::registerDialects(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "demi's passes, one at a time\n", registry);
  try {
    return asMainReturnCode(
        importOnnx ? runOnModel(input, output, registry)
                   : MlirOptMain(argc, argv, input, output, registry));
  } catch (const demi::Error &error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
