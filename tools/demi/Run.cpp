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

static EntryKind kindFor(const Request &request) {
  return request.predict ? EntryKind::Predict : EntryKind::Run;
}

static CompileOptions planRun(const Request &request, const Model &model,
                              DataFile &data) {
  CompileOptions options = optionsFrom(request, model);
  options.loss = "none";
  options.variants = {{Dimensions(model, request.step.dimensions)
                           .shapesOf(data.require(inputNames(model))),
                       {kindFor(request)}}};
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

  // A training graph has more inputs than its program needs in order to run.
  const auto &entries = sourced.program.description.entries;
  auto first =
      std::ranges::find(entries, kindFor(request), &format::EntryT::kind);
  Variant wanted = {{}, {kindFor(request)}};
  if (first != entries.end())
    for (const Array *array : data.require(inputNames(**first)))
      wanted.inputShapes.push_back(array->shape);
  if (sourced.settings && sourced.mustCompile({wanted}))
    return compileAndRun(request, sourced.model,
                         planRun(request, sourced.model, data), data);
  Runtime runtime = startRuntime(request, std::move(sourced.program));
  announceOutput(request, runOnce(request, runtime, data));
}

} // namespace demi
