//===- Backend.cpp - From the demi dialect to a program -------------------===//

#include "compiler/Backend.h"

#include "compiler/Describe.h"
#include "compiler/Linker.h"
#include "compiler/MachineCode.h"
#include "passes/Library/Passes.h"
#include "passes/Passes.h"
#include "passes/Recompute/Passes.h"
#include "runtime/format/Error.h"

using namespace mlir;
using namespace demi;

void demi::addBackendPasses(OpPassManager &passes, StringRef target,
                            const Optimizations &optimizations,
                            bool isolateOps) {
  bool gpu = Target::parse(target).isGPU();
  if (gpu)
    addLibraryLayoutPasses(passes);
  passes.addPass(createDecompose(
      {.gpu = gpu, .separateCasts = !optimizations.castFusion}));
  passes.addNestedPass<func::FuncOp>(
      createFuse({.gpu = gpu,
                  .isolate = isolateOps,
                  .separateNodes = !optimizations.kernelFusion}));
  if (optimizations.recomputation && !isolateOps)
    passes.addPass(createRecompute({gpu}));
  passes.addPass(createPlanMemory({gpu}));
}

/// The bytes of `Description::code_offset`.
static std::string generateCode(ModuleOp module, const Target &target,
                                StageDump &dump, bool deterministic) {
  PassManager passes(module.getContext());
  passes.addPass(target.isGPU() ? createEmitGPUKernels(
                                      {target.architecture, deterministic})
                                : createEmitCPUKernels({target.lanes}));
  if (failed(dump.run(passes, module)))
    throw Error("a kernel could not be generated, which is a bug in demi");
  Block &kernels = module.getBody()->back().getRegion(0).front();
  if (kernels.empty())
    return "";
  return target.isGPU() ? compileToPTX(kernels, target, dump) + '\0'
                        : linkSharedObject(compileToObjects(kernels, target));
}

Program demi::emitProgram(ModuleOp module, StringRef targetName, StageDump dump,
                          bool deterministic) {
  Target target = Target::parse(targetName);
  std::string code = generateCode(module, target, dump, deterministic);
  Program program = describeProgram(module);
  format::DescriptionT &description = program.description;
  description.producer = "demi " DEMI_VERSION;
  description.target = target.isGPU() ? "cuda" : "cpu";
  description.features = target.features;
  description.deterministic = deterministic && target.isGPU();
  description.precision = "fp32";
  description.loss = "none";
  if (!code.empty()) {
    description.code_offset = appendData(program, {code.data(), code.size()});
    description.code_bytes = code.size();
  }
  return program;
}
