//===- StageDump.cpp - The IR after each stage, for --dump ----------------===//

#include "compiler/StageDump.h"

#include "runtime/format/Error.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"

#include "mlir/Pass/Pass.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace demi;

void StageDump::writeText(StringRef name, StringRef text) {
  if (!isOn())
    return;
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure)
    throw Error("cannot create the folder " + quoted(folder.string()) + ": " +
                failure.message());
  OutputFile(folder / name.str()).write(std::string_view(text)).commit();
}

void StageDump::write(StringRef stage, ModuleOp module) {
  if (!isOn())
    return;
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags()
                           .elideLargeElementsAttrs(64)
                           .elideLargeResourceString(0)
                           .enableDebugInfo()
                           .useLocalScope()
                           .assumeVerified());
  stage.consume_front("demi-");
  writeText(llvm::formatv("{0,0+2}-{1}.mlir", count++, stage).str(),
            text + "\n");
}

namespace {
struct AfterEachPass : PassInstrumentation {
  explicit AfterEachPass(function_ref<void(StringRef, Operation *)> callback)
      : callback(callback) {}
  void runAfterPass(Pass *pass, Operation *op) override {
    // What runs function passes has no name, and so takes that of the last.
    if (!pass->getArgument().empty())
      name = pass->getArgument();
    callback(name, op);
  }
  function_ref<void(StringRef, Operation *)> callback;
  StringRef name;
};
} // namespace

LogicalResult StageDump::run(PassManager &passes, ModuleOp module) {
  // An exception must not unwind through MLIR.
  std::exception_ptr error;
  auto afterPass = [&](StringRef name, Operation *op) {
    try {
      if (op == module && !error)
        write(name, module);
    } catch (const Error &) {
      error = std::current_exception();
    }
  };
  passes.addInstrumentation(std::make_unique<AfterEachPass>(afterPass));
  LogicalResult result = passes.run(module);
  if (error)
    std::rethrow_exception(error);
  return result;
}
