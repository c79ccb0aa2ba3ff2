//===- Train.cpp - The train command, with the compiler at hand -----------===//

#include "tools/demi/Train.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/TrainCommand.h"
#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Shapes.h"

#include <algorithm>

namespace demi {

using format::EntryKind;

static bool writesOnnx(const Request &request) {
  return !request.output.empty() &&
         outputFormat(request, {".onnx", ".safetensors"}) == ".onnx";
}

static void checkOutputs(const Request &request, const Model &model,
                         const TrainingData &data) {
  std::vector<std::filesystem::path> inputs = data.files();
  std::ranges::copy(model.files(), std::back_inserter(inputs));
  checkOutputs(request, inputs);
}

using Variables = std::vector<const format::VariableT *>;

/// What training or `--weights` changes.
static Variables changedWeights(const Request &request,
                                const Runtime &runtime) {
  std::optional<DataFile> given;
  if (!request.weights.empty())
    given.emplace(request.weights);
  Variables changed;
  for (const auto &variable : runtime.description().variables)
    if (variable->role == format::Role::Parameter ||
        variable->role == format::Role::Statistic ||
        (variable->role == format::Role::Frozen && given &&
         given->contains(variable->name) &&
         variable->buffer->type == format::ElementType::F32))
      changed.push_back(variable.get());
  return changed;
}

static std::map<std::string, std::span<const float>>
valuesOf(const Variables &variables, Runtime &runtime) {
  std::map<std::string, std::span<const float>> weights;
  for (const format::VariableT *variable : variables)
    weights[variable->name] = runtime.view<const float>(*variable);
  return weights;
}

static void save(const Request &request, const Model &model, Runtime &runtime,
                 const Variables &changed, bool asOnnx) {
  if (request.output.empty())
    return;
  if (asOnnx)
    model.saveWithWeights(valuesOf(changed, runtime), request.output);
  else
    saveSafetensors(runtime, request.output);
  announceOutput(request);
}

static void addEntry(CompileOptions &options, EntryKind kind,
                     const InputShapes &shapes) {
  auto variant =
      std::ranges::find(options.variants, shapes, &Variant::inputShapes);
  if (variant == options.variants.end())
    variant = options.variants.insert(variant, {shapes, {}});
  variant->entries.push_back(kind);
}

/// The model's inputs, then the labels if the loss needs them. A loss that is
/// yet to be chosen may be the graph's own, which needs none.
static std::vector<std::string> wantedArrays(const Model &model,
                                             const std::string &loss,
                                             const DataFile &data) {
  std::vector<std::string> names = inputNames(model);
  if ((loss == "auto" ? data.contains(labelsName)
                      : !loss.starts_with("output:")) &&
      !std::ranges::count(names, labelsName))
    names.push_back(labelsName);
  return names;
}

static CompileOptions planCompilation(Request &request, const Model &model,
                                      TrainingData &data) {
  CompileOptions options = optionsFrom(request);
  Dimensions dimensions(model, request.step.dimensions);
  BatchOptions &batches = request.training.batches;
  int64_t batchSize = dimensions.chooseBatchSize(batches.batchSize);
  batches.batchSize = batchSize;

  std::vector<std::string> names =
      wantedArrays(model, options.loss, data.train);
  Samples samples(data.train, names);
  // A wrong shape is the likelier fault, so it is looked for first.
  dimensions.batchShapesOf(samples.arrays(), batchSize);
  if (batches.dropLast)
    samples.requireFullBatch(batchSize);
  std::vector<int64_t> sizes =
      BatchPlan(samples.count(), batchSize, batches).sizes();
  bool isFixed = dimensions.fixedBatchSize().has_value();
  if (isFixed && sizes.back() != batchSize)
    throw Error(escaped(model.path().string()) + ": " +
                describeLastBatch(samples.count(), batchSize) +
                ", but the model's batch dimension is fixed\n"
                "note: leave that batch out with --drop-last, or export the "
                "model with a dynamic first axis, for --dim batch=" +
                std::to_string(batchSize) + "," + std::to_string(sizes.back()));
  for (int64_t size : sizes)
    addEntry(options, EntryKind::Train,
             dimensions.batchShapesOf(samples.arrays(), size));
  if (std::ranges::count(names, labelsName)) {
    const Array &labels = *data.train.require({labelsName}).front();
    options.labels = {batchShape(labels, sizes.front()), isFloat(labels.type)};
  }

  if (data.eval) {
    Samples held(*data.eval, names);
    for (int64_t size : isFixed
                            ? std::vector{batchSize}
                            : BatchPlan(held.count(), batchSize, {}).sizes())
      addEntry(options, EntryKind::Evaluate,
               dimensions.batchShapesOf(held.arrays(), size));
  }
  return options;
}

void trainModel(const Request &given) {
  Request request = given;
  if (!request.source.empty())
    throw UsageError("--source goes with a .demi program; a model is its own "
                     "source");
  if (request.step.loss == "none")
    throw UsageError("--loss none leaves nothing to train on");
  if (request.training.momentum > 0 && request.step.optimizer != "sgd")
    throw UsageError("--momentum needs --optimizer sgd");
  Model model(request.input);
  TrainingData data(request);
  checkOutputs(request, model, data);
  bool asOnnx = writesOnnx(request);

  CompiledModel compiled(request, model, planCompilation(request, model, data));
  Runtime runtime = compiled.load();
  Variables changed = changedWeights(request, runtime);
  if (asOnnx && !request.weights.empty())
    model.checkWeights(valuesOf(changed, runtime));
  TrainCommand command(request, runtime, data);
  compiled.announce();
  command.train();
  save(request, model, runtime, changed, asOnnx);
}

void trainProgramWithSource(const Request &request) {
  Runtime runtime = loadProgram(request);
  Model model(request.source);
  TrainingData data(request);
  checkOutputs(request, model, data);
  bool asOnnx = writesOnnx(request);
  Variables changed = changedWeights(request, runtime);
  model.checkWeights(valuesOf(changed, runtime));
  TrainCommand(request, runtime, data).train();
  save(request, model, runtime, changed, asOnnx);
}

} // namespace demi
