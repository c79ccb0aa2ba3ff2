//===- ProgramCommands.cpp - Commands on a .demi file ---------------------===//

#include "runtime/cli/ProgramCommands.h"

#include "runtime/cli/Inspect.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/RunCommand.h"
#include "runtime/cli/TrainCommand.h"
#include "runtime/format/Text.h"
#include "runtime/train/Weights.h"

#include <algorithm>
#include <iostream>

namespace demi {

bool namesProgram(const std::filesystem::path &path) {
  return path.extension() == ".demi" || isProgramFile(path);
}

static Program readRequestedProgram(const Request &request) {
  std::error_code error;
  if (request.input.extension() == ".onnx" && !isProgramFile(request.input) &&
      std::filesystem::exists(request.input, error))
    throw Error(escaped(request.input.string()) +
                ": this is an ONNX model, not a compiled .demi program\n"
                "note: compile it with 'demi compile MODEL.onnx -o "
                "PROGRAM.demi'");
  return readProgram(request.input);
}

static void checkFlags(const Request &request,
                       const format::DescriptionT &description) {
  const StepFlags &step = request.step;
  auto check = [&](const std::string &flag, const std::string &given,
                   const std::string &compiled) {
    if (!given.empty() && given != "auto" && given != compiled)
      throw Error(escaped(request.input.string()) +
                  ": the program was compiled with " + flag + " " +
                  escaped(compiled) + ", not " + escaped(given) +
                  "\nnote: compile it again, or leave " + flag + " out");
  };
  std::string target = description.target;
  if (target == "cuda" && step.target.starts_with("cuda:"))
    target += ":" + description.features.front();
  else if (step.target.starts_with(target + ":"))
    target += std::ranges::count(description.features, "avx512f") ? ":avx512"
                                                                  : ":avx2";
  check("--target", step.target, target);
  check("--precision", step.precision, description.precision);
  check("--loss", step.loss, description.loss);
  if (description.loss != "none")
    check("--optimizer", step.optimizer, description.optimizer);
}

Runtime startRuntime(const Request &request, Program program) {
  if (request.device && program.description.target != "cuda")
    throw UsageError("--device chooses a GPU, but the program is for the CPU\n"
                     "note: compile it with --target cuda");
  std::optional<DataFile> weights;
  if (!request.weights.empty())
    weights.emplace(request.weights);
  Runtime runtime(std::move(program), {.threads = request.threads,
                                       .name = request.input.string(),
                                       .device = request.device.value_or(0),
                                       .autotune = request.autotune});
  if (weights)
    if (std::vector<std::string> kept = loadWeights(runtime, *weights);
        !kept.empty())
      std::cerr << "note: " << escaped(request.weights.string()) << " lacks "
                << formatNames(kept) << "; the program's own values stay\n";
  return runtime;
}

Runtime loadProgram(const Request &request) {
  const StepFlags &step = request.step;
  for (auto [flag, isGiven] : {std::pair("--dim", !step.dimensions.empty()),
                               {"--class-axis", step.classAxis.has_value()},
                               {"--policy", !step.policy.empty()},
                               {"--report", !step.report.empty()},
                               {"--dump", !step.dump.empty()},
                               {"--no-fused-attention", !step.fusedAttention}})
    if (isGiven)
      throw UsageError(std::string(flag) + " is for the compiler, but " +
                       quoted(request.input.string()) +
                       " is compiled already\nnote: give it to 'demi compile'");
  Program program = readRequestedProgram(request);
  checkFlags(request, program.description);
  return startRuntime(request, std::move(program));
}

static void train(const Request &request) {
  Runtime runtime = loadProgram(request);
  TrainingData data(request);
  checkOutputs(request, data.files());
  if (!request.output.empty() &&
      outputFormat(request, {".safetensors", ".onnx"}) == ".onnx")
    throw UsageError(
        "-o: a program alone holds no ONNX graph, so it can only write "
        ".safetensors\nnote: 'demi train' writes ONNX given --source "
        "MODEL.onnx");
  TrainCommand(request, runtime, data).train();
  if (request.output.empty())
    return;
  saveSafetensors(runtime, request.output);
  announceOutput(request);
}

static void run(const Request &request) {
  Runtime runtime = loadProgram(request);
  DataFile data(request.data);
  checkRunOutputs(request, data, {});
  announceOutput(request, runOnce(request, runtime, data));
}

void serveProgram(const Request &request) {
  if (request.command == Request::Command::Train)
    train(request);
  else if (request.command == Request::Command::Run)
    run(request);
  else
    inspect(request.input, readRequestedProgram(request), std::cout);
}

} // namespace demi
