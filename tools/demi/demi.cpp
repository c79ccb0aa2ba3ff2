//===- demi.cpp - The demi command ----------------------------------------===//

#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/Quantities.h"
#include "runtime/cli/RunCommand.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Optimize.h"
#include "tools/demi/Shapes.h"
#include "tools/demi/Train.h"

using namespace demi;
using format::EntryKind;

static void compileModel(const Request &request) {
  Model model = readModel(request);
  checkOutputs(request, model.files());

  CompileOptions options = optionsFrom(request);
  std::vector<EntryKind> entries = {EntryKind::Train, EntryKind::Evaluate,
                                    EntryKind::Predict, EntryKind::Run};
  if (options.loss == "none")
    entries = {EntryKind::Run, EntryKind::Predict};
  for (const InputShapes &shapes :
       Dimensions(model, request.step.dimensions).combinations())
    options.variants.push_back({shapes, entries});

  CompiledModel compiled(request, model, options);
  writeProgram(compiled.program(), request.output);
  compiled.announce();
  announceOutput(request, formatCount(options.variants.size(), "variant"));
}

static void runModel(const Request &request) {
  Model model(request.input);
  DataFile data(request.data);
  checkRunOutputs(request, data, model.files());

  CompileOptions options = optionsFrom(request);
  options.loss = "none";
  options.variants = {
      {Dimensions(model, request.step.dimensions)
           .shapesOf(data.require(inputNames(model))),
       {request.predict ? EntryKind::Predict : EntryKind::Run}}};

  CompiledModel compiled(request, model, options);
  Runtime runtime = compiled.load();
  std::string outputs = runOnce(request, runtime, data);
  compiled.announce();
  announceOutput(request, outputs);
}

static void serve(const Request &request) {
  using Command = Request::Command;
  if (request.command == Command::Optimize)
    optimizeModel(request);
  else if (request.command == Command::Compile)
    compileModel(request);
  else if (request.command == Command::Inspect || namesProgram(request.input))
    (request.source.empty() ? serveProgram : trainProgramWithSource)(request);
  else if (request.command == Command::Train)
    trainModel(request);
  else
    runModel(request);
}

int main(int argc, char **argv) {
  return runTool(Tool::Compiler, argc, argv, serve);
}
