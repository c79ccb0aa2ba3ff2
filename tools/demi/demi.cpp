//===- demi.cpp - The demi command ----------------------------------------===//

#include "runtime/cli/ProgramCommands.h"
#include "tools/demi/CompileCommand.h"
#include "tools/demi/Job.h"
#include "tools/demi/Optimize.h"
#include "tools/demi/Run.h"
#include "tools/demi/Train.h"

using namespace demi;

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
  if (argc > 2 && std::string_view(argv[1]) == "--job")
    return runTool(Tool::Compiler, argc - 2, argv + 2,
                   std::bind_front(serveJob, argv[2]));
  return runTool(Tool::Compiler, argc, argv, serve);
}
