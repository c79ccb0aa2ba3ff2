//===- demi.cpp - The demi command ----------------------------------------===//

#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/Quantities.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Optimize.h"
#include "tools/demi/Run.h"
#include "tools/demi/Shapes.h"
#include "tools/demi/Train.h"

using namespace demi;
using format::EntryKind;

static void compileModel(const Request &request) {
  Model model = readModelToCompile(request.input, request);
  checkOutputs(request, model.files());

  CompileOptions options = optionsFrom(request, model);
  std::vector<EntryKind> entries = {EntryKind::Train, EntryKind::Accumulate,
                                    EntryKind::Evaluate, EntryKind::Predict,
                                    EntryKind::Run};
  if (options.loss == "none")
    entries = {EntryKind::Run, EntryKind::Predict};
  for (const InputShapes &shapes :
       Dimensions(model, request.step.dimensions).combinations())
    options.variants.push_back({shapes, entries});

  CompiledModel compiled(ModelCompiler(request, model), options);
  writeProgram(compiled.program(), request.output);
  compiled.announce();
  announceOutput(request, formatCount(options.variants.size(), "variant"));
}

static void serveModel(const Request &request) {
  if (!request.source.empty())
    throw UsageError("--source goes with a .demi program; a model is its own "
                     "source");
  (request.command == Request::Command::Train ? trainModel : runModel)(request);
}

static void serve(const Request &request) {
  using Command = Request::Command;
  bool trains = request.command == Command::Train;
  if (request.command == Command::Optimize)
    optimizeModel(request);
  else if (request.command == Command::Compile)
    compileModel(request);
  else if (request.command != Command::Inspect && !namesProgram(request.input))
    serveModel(request);
  else if (request.source.empty())
    serveProgram(request);
  else
    (trains ? trainProgramWithSource : runProgramWithSource)(request);
}

int main(int argc, char **argv) {
  return runTool(Tool::Compiler, argc, argv, serve);
}
