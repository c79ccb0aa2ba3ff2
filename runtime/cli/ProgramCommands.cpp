//===- ProgramCommands.cpp - Commands on a .demi file ---------------------===//

#include "runtime/cli/ProgramCommands.h"

#include "runtime/cli/Inspect.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/Ranks.h"
#include "runtime/cli/RunCommand.h"
#include "runtime/cli/Settings.h"
#include "runtime/cli/TrainCommand.h"
#include "runtime/core/Profiler.h"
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

[[noreturn]] static void refuseFlag(const Request &request,
                                    const std::string &flag,
                                    const std::string &complaint) {
  throw Error(escaped(request.input.string()) + ": the program was compiled " +
              complaint + "\nnote: compile it again, or leave " + flag +
              " out");
}

static void checkRecipe(const Request &request,
                        const format::DescriptionT &description) {
  std::map<std::string, std::string> compiled =
      spellRecipe(readSettings(description).value_or(StepFlags()));
  std::map<std::string, std::string> given = spellRecipe(request.step);
  if (request.step.labelSmoothing == 0 &&
      compiled.contains("--label-smoothing"))
    given["--label-smoothing"] = "0";
  for (const auto &[flag, spelling] : given) {
    if (!compiled.contains(flag))
      refuseFlag(request, flag, "without " + flag);
    if (compiled[flag] != spelling)
      refuseFlag(request, flag, "with " + compiled[flag] + ", not " + spelling);
  }
  if (request.step.deterministic && description.target == "cuda" &&
      !description.deterministic)
    refuseFlag(request, "--deterministic", "without --deterministic");
}

static void checkFlags(const Request &request,
                       const format::DescriptionT &description) {
  const StepFlags &step = request.step;
  auto check = [&](const std::string &flag, const std::string &given,
                   const std::string &compiled) {
    if (!given.empty() && given != "auto" && given != compiled)
      refuseFlag(request, flag,
                 "with " + flag + " " + escaped(compiled) + ", not " +
                     escaped(given));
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
  checkRecipe(request, description);
  StepFlags compiled = readSettings(description).value_or(StepFlags());
  check("--wire-precision", step.wirePrecision,
        compiled.wirePrecision.empty() ? "fp32" : compiled.wirePrecision);
  if (step.shardOptimizer && !compiled.shardOptimizer)
    refuseFlag(request, "--shard-optimizer", "without --shard-optimizer");
}

Runtime startRuntime(const Request &request, Program program) {
  if (request.device && program.description.target != "cuda")
    throw UsageError("--device chooses a GPU, but the program is for the CPU\n"
                     "note: compile it with --target cuda");
  requireSameRun(request, program);
  std::optional<DataFile> weights;
  if (!request.weights.empty())
    weights.emplace(request.weights);
  int device = program.description.target == "cuda" ? chooseDevice(request) : 0;
  Runtime runtime(
      std::move(program),
      {.threads = request.threads,
       .name = request.input.string(),
       .device = device,
       .autotune = request.autotune,
       .ranks = request.ranks,
       .profile = request.profile ? std::make_shared<Profiler>() : nullptr});
  if (weights)
    if (std::vector<std::string> kept = loadWeights(runtime, *weights);
        !kept.empty())
      std::cerr << "note: " << escaped(request.weights.string()) << " lacks "
                << formatNames(kept) << "; the program's own values stay\n";
  return runtime;
}

Program readCheckedProgram(const Request &request) {
  const StepFlags &step = request.step;
  bool lacksSource = request.source.empty();
  for (auto [flag, isGiven] :
       {std::pair("--dim", !step.dimensions.empty()),
        {"--class-axis", step.classAxis.has_value()},
        {"--policy", !step.policy.empty()},
        {"--report", !step.report.empty() && lacksSource},
        {"--ort-checkpoint", !request.ortCheckpoint.empty() && lacksSource},
        {"--ort-optimizer", !request.ortOptimizer.empty() && lacksSource},
        {"--dump", !step.dump.empty()},
        {"--bucket-size", step.bucketMiB.has_value()},
        {"--memory-limit", step.memoryLimit.has_value()},
        {"--disable", !step.disabled.empty()},
        {"--no-fused-attention", !step.fusedAttention}})
    if (isGiven)
      throw UsageError(std::string(flag) + " is for the compiler, but " +
                       quoted(request.input.string()) +
                       " is compiled already\nnote: give it to 'demi compile'");
  Program program = readRequestedProgram(request);
  checkFlags(request, program.description);
  return program;
}

static void train(const Request &request) {
  if (request.forInference)
    throw UsageError("--for-inference writes ONNX, and a program alone holds "
                     "no ONNX graph\nnote: add --source MODEL.onnx");
  Runtime runtime = startRuntime(request, readCheckedProgram(request));
  TrainingData data(request);
  checkOutputs(request, data.files());
  if (!request.output.empty() &&
      outputFormat(request, {".safetensors", ".onnx"}) == ".onnx")
    throw UsageError(
        "-o: a program alone holds no ONNX graph, so it can only write "
        ".safetensors\nnote: 'demi train' writes ONNX given --source "
        "MODEL.onnx");
  TrainCommand command(request, runtime, data);
  command.train([&] { saveSafetensors(runtime, request.output); });
}

static void run(const Request &request) {
  Runtime runtime = startRuntime(request, readCheckedProgram(request));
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
