//===- Train.cpp - The train command, with the compiler at hand -----------===//

#include "tools/demi/Train.h"

#include "compiler/onnx/StripTraining.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/format/Text.h"
#include "tools/demi/ModelRecompiler.h"
#include "tools/demi/Source.h"
#include "tools/demi/TrainingPlan.h"

#include <algorithm>
#include <iostream>
#include <list>
#include <unistd.h>

namespace demi {

static bool writesOnnx(const Request &request) {
  return !request.output.empty() &&
         outputFormat(request, {".onnx", ".safetensors"}) == ".onnx";
}

static void checkOutputs(const Request &request, const Model &model,
                         const TrainingData &data) {
  std::vector<std::filesystem::path> inputs = data.files();
  std::ranges::copy(model.files(), std::back_inserter(inputs));
  checkOutputs(request, inputs);
  if (!writesOnnx(request) && request.forInference)
    throw UsageError("--for-inference needs -o TRAINED.onnx");
}

namespace {
/// What training or `--weights` changes, by name.
class ChangedWeights {
public:
  ChangedWeights(const Request &request, Runtime &runtime);

  std::map<std::string, std::span<const float>> values;

private:
  /// A training graph's counters, which are saved by way of floats.
  std::list<std::vector<float>> counts;
};
} // namespace

ChangedWeights::ChangedWeights(const Request &request, Runtime &runtime) {
  using enum format::Role;
  std::optional<DataFile> given;
  if (!request.weights.empty())
    given.emplace(request.weights);
  bool ownsMoments = runtime.description().optimizer == "graph";
  for (const auto &variable : runtime.description().variables) {
    format::Role role = variable->role;
    if (role != Parameter && role != Statistic &&
        !(role == Moment && ownsMoments) &&
        !(role == Frozen && given && given->contains(variable->name)))
      continue;
    if (variable->buffer->type == format::ElementType::F32) {
      values[variable->name] = runtime.view<const float>(*variable);
    } else if (role == Moment &&
               variable->buffer->type == format::ElementType::I64) {
      auto integers = runtime.view<const int64_t>(*variable);
      values[variable->name] =
          counts.emplace_back(integers.begin(), integers.end());
    }
  }
}

static void save(const Request &request, const Model &model, Runtime &runtime) {
  if (request.forInference)
    model.saveForInference(ChangedWeights(request, runtime).values,
                           request.output);
  else if (writesOnnx(request))
    model.saveWithWeights(ChangedWeights(request, runtime).values,
                          request.output);
  else
    saveSafetensors(runtime, request.output);
}

static void warnOfDraws(const Request &request, const Model &model) {
  if (auto draw =
          request.forInference ? findDrawInInference(model) : std::nullopt)
    std::cerr << "warning: " << escaped(model.path().string()) << ": node "
              << quoted(*draw)
              << " draws random numbers, and --for-inference keeps it\n"
                 "note: if it is only for training, write -o FILE.safetensors, "
                 "load that in PyTorch, and export after eval()\n";
}

static void reportRun(const Request &request, const TrainCommand &command,
                      ModelRecompiler &recompiler) {
  if (request.step.report.empty())
    return;
  Report report = recompiler.plan();
  report.run = std::make_shared<RunRecord>(command.record());
  writeReport(request, report);
}

static void compileAndTrain(const Request &request, const Model &model,
                            const CompileOptions &options, TrainingData &data) {
  ModelCompiler compiler(request, model);
  CompiledModel compiled(compiler, options);
  ModelRecompiler recompiler(compiler, options, compiled.report());
  Runtime runtime = compiled.load();
  if (writesOnnx(request) &&
      (!request.weights.empty() || model.hasTrainingGraph()))
    model.checkWeights(ChangedWeights(request, runtime).values);
  TrainCommand command(request, runtime, data, &recompiler);
  compiled.printSummary();
  warnOfDraws(request, model);
  auto writeOutput = [&] { save(request, model, runtime); };

  std::error_code error;
  const std::filesystem::path &report = request.step.report;
  bool isStream = is_other(report, error) || isOpenAs(report, STDOUT_FILENO);
  if (!isStream && command.isDone() && exists(report, error)) {
    command.train(writeOutput);
    consoleFor(request) << "Left " << escaped(report.string())
                        << " as it is: there are no new steps to report\n";
    return;
  }
  // The plan can be read during the run, but a stream could not take it back.
  if (!isStream)
    writeReport(request, compiled.report());
  try {
    // The weights matter more than the report, so they go first.
    command.train(writeOutput);
  } catch (const Error &) {
    try {
      reportRun(request, command, recompiler);
    } catch (const Error &second) {
      std::cerr << "warning: " << second.what() << "\n";
    }
    throw;
  }
  reportRun(request, command, recompiler);
}

void trainModel(const Request &given) {
  Request request = given;
  if (request.step.loss == "none")
    throw UsageError("--loss none leaves nothing to train on");
  if (request.training.momentum > 0 && request.step.optimizer != "sgd")
    throw UsageError("--momentum needs --optimizer sgd");
  Model model = readModelToCompile(request.input, request);
  TrainingData data(request);
  checkOutputs(request, model, data);
  CompileOptions options = planTraining(request, model, data);
  compileAndTrain(request, model, options, data);
}

void trainProgramWithSource(const Request &given) {
  SourcedProgram sourced(given);
  Request &request = sourced.request;
  const Model &model = sourced.model;
  TrainingData data(request);
  checkOutputs(given, model, data);

  const auto &entries = sourced.program.description.entries;
  auto first = std::ranges::find_if(entries, [](const auto &entry) {
    return entry->kind == format::EntryKind::Train ||
           entry->kind == format::EntryKind::Accumulate;
  });
  std::optional<ModelCompiler> compiler;
  std::optional<ModelRecompiler> recompiler;
  if (sourced.settings && first != entries.end()) {
    std::optional<int64_t> &batchSize = request.training.batches.batchSize;
    batchSize =
        batchSize.value_or(batchSizeOf(**first) * Peers(request.ranks).size());
    CompileOptions options = planTraining(request, model, data);
    // The program's loss was chosen with no labels at hand.
    options.labels.reset();
    if (sourced.mustCompile(options.variants))
      return compileAndTrain(request, model, options, data);
    recompiler.emplace(compiler.emplace(request, model), options, std::nullopt);
  }

  Runtime runtime = startRuntime(request, std::move(sourced.program));
  if (writesOnnx(request) || !sourced.settings)
    model.checkWeights(ChangedWeights(request, runtime).values);
  if (!sourced.mismatch.empty())
    std::cerr << "warning: " << sourced.mismatch
              << "\nnote: it only receives the trained weights; nothing is "
                 "compiled from it\n";
  TrainCommand command(request, runtime, data,
                       recompiler ? &*recompiler : nullptr);
  warnOfDraws(request, model);
  command.train([&] { save(request, model, runtime); });
}

} // namespace demi
