//===- Backend.cpp - From the demi dialect to a program -------------------===//

#include "compiler/Backend.h"

#include "compiler/Describe.h"
#include "compiler/Linker.h"
#include "compiler/MachineCode.h"
#include "passes/Passes.h"
#include "runtime/format/Error.h"

using namespace mlir;
using namespace demi;

void demi::addBackendPasses(OpPassManager &passes, StringRef target) {
  bool gpu = Target::parse(target).isGPU();
  passes.addPass(createDecompose({gpu}));
  passes.addNestedPass<func::FuncOp>(createFuse({gpu}));
  passes.addPass(createPlanMemory({gpu}));
}

Program demi::emitProgram(ModuleOp module, StringRef targetName,
                          StageDump dump) {
  Target target = Target::parse(targetName);
  PassManager passes(module.getContext());
  passes.addPass(createEmitCPUKernels({.lanes = target.lanes}));
  if (failed(dump.run(passes, module)))
    throw Error("a kernel could not be generated, which is a bug in demi");
  std::vector<std::string> objects =
      compileKernels(*module.getOps<ModuleOp>().begin(), target);

  Program program = describeProgram(module);
  format::DescriptionT &description = program.description;
  description.producer = "demi " DEMI_VERSION;
  description.target = "cpu";
  description.features = target.features;
  description.precision = "fp32";
  description.loss = "none";
  if (!objects.empty()) {
    std::string code = linkSharedObject(objects);
    description.code_offset = appendData(program, {code.data(), code.size()});
    description.code_bytes = code.size();
  }
  return program;
}
