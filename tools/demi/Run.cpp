//===- Run.cpp - The run command, with the compiler at hand ---------------===//

#include "tools/demi/Run.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/RunCommand.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Shapes.h"
#include "tools/demi/Source.h"

namespace demi {

using format::EntryKind;

static CompileOptions planRun(const Request &request, const Model &model,
                              DataFile &data) {
  CompileOptions options = optionsFrom(request, model);
  options.loss = "none";
  options.variants = {
      {Dimensions(model, request.step.dimensions)
           .shapesOf(data.require(inputNames(model))),
       {request.predict ? EntryKind::Predict : EntryKind::Run}}};
  return options;
}

static void compileAndRun(const Request &request, const Model &model,
                          const CompileOptions &options, DataFile &data) {
  CompiledModel compiled(ModelCompiler(request, model), options);
  Runtime runtime = compiled.load();
  std::string outputs = runOnce(request, runtime, data);
  compiled.announce();
  announceOutput(request, outputs);
}

void runModel(const Request &request) {
  // Only a training model of ONNX Runtime's keeps its weights in another file.
  Model model = request.ortCheckpoint.empty() && request.ortOptimizer.empty()
                    ? readModel(request.input)
                    : readModelToCompile(request.input, request);
  DataFile data(request.data);
  checkRunOutputs(request, data, model.files());
  compileAndRun(request, model, planRun(request, model, data), data);
}

void runProgramWithSource(const Request &given) {
  SourcedProgram sourced(given);
  const Request &request = sourced.request;
  DataFile data(request.data);
  checkRunOutputs(given, data, sourced.model.files());
  if (sourced.settings) {
    CompileOptions options = planRun(request, sourced.model, data);
    if (sourced.mustCompile(options.variants))
      return compileAndRun(request, sourced.model, options, data);
  }
  Runtime runtime = startRuntime(request, std::move(sourced.program));
  announceOutput(request, runOnce(request, runtime, data));
}

} // namespace demi
