//===- Checkpointer.cpp - Saves a run, and restores it --------------------===//

#include "runtime/train/Checkpointer.h"

#include "runtime/format/Text.h"
#include "runtime/train/Weights.h"

#include <charconv>

namespace fs = std::filesystem;

namespace demi {

using format::Role;
using format::VariableT;

static const std::string precisionKey = "--precision";

static std::string spell(std::optional<float> value) {
  char text[32];
  return value ? std::string(text,
                             std::to_chars(text, std::end(text), *value).ptr)
               : "the default";
}

std::string_view nameOf(control::Schedule schedule) {
  constexpr std::string_view names[] = {"constant", "linear", "cosine"};
  return names[static_cast<size_t>(schedule)];
}

/// Frozen weights can be most of a model, and never change. So a checkpoint
/// leaves them out, and identifies those that the program does not bring.
static std::string identifyFrozen(const Runtime &runtime,
                                  const fs::path &weights) {
  if (weights.empty())
    return "nothing";
  DataFile file(weights);
  std::vector<std::string> names = file.namesOtherThan({});
  std::erase_if(names, [&](const std::string &name) {
    return !runtime.findVariable(Role::Frozen, name);
  });
  if (names.empty())
    return "nothing";
  uint64_t hash = 0;
  for (const Array *array : file.require(names))
    hash = hashBytes(array->bytes, hash);
  return "frozen weights with the hash " + std::to_string(hash);
}

Checkpointer::Checkpointer(Runtime &runtime, Trainer &trainer,
                           const TrainOptions &options, const fs::path &weights,
                           const std::string &recipe)
    : runtime(runtime), trainer(trainer), peers(runtime.options().ranks),
      isScaleFixed(options.lossScale.has_value()) {
  using std::to_string;
  const format::DescriptionT &program = runtime.description();
  settings = {{"--optimizer", program.optimizer},
              {"--loss", program.loss},
              {"--weights", identifyFrozen(runtime, weights)},

              {precisionKey, program.precision, /*mayChange=*/true},
              {"the recipe", recipe.empty() ? "the default" : recipe, true},
              {"--lr", spell(options.learningRate), true},
              {"--momentum", spell(options.momentum), true},
              {"--weight-decay", spell(options.weightDecay), true},
              {"--clip-norm", spell(options.clipNorm), true},
              {"--loss-scale", spell(options.lossScale), true},
              {"--warmup", to_string(options.warmup), true},
              {"--schedule", std::string(nameOf(options.schedule)), true}};
  if (options.schedule != control::Schedule::Constant)
    settings.push_back({"the schedule's length",
                        to_string(trainer.feed().countSteps()), true});
  for (const auto &[name, value] : trainer.feed().describeOrder())
    settings.push_back({name, value});
}

std::map<std::string, std::string> Checkpointer::listSettings() const {
  std::map<std::string, std::string> list;
  for (const Setting &setting : settings)
    list[setting.name] = setting.value;
  return list;
}

void Checkpointer::save(CheckpointFolder *folder) {
  Progress progress = trainer.progress();
  Checkpoint checkpoint;
  checkpoint.steps = progress.steps;
  checkpoint.widened = progress.widened;
  checkpoint.fingerprint = runtime.description().fingerprint;
  checkpoint.settings = listSettings();
  for (const auto &variable : runtime.description().variables)
    if (isProgress(*variable))
      checkpoint.tensors.push_back({variable->name, variable->role,
                                    variable->buffer->type,
                                    variable->buffer->shape});

  size_t fetched = 0;
  auto fetch = [&](const Checkpoint::Tensor &tensor) {
    // With a GPU or shards, the host then holds one tensor at a time.
    runtime.releaseViews();
    ++fetched;
    return runtime.bytes(*runtime.findVariable(tensor.role, tensor.name));
  };
  std::exception_ptr failure;
  try {
    if (folder)
      folder->add(progress.steps, [&](OutputFile &file) {
        writeCheckpoint(checkpoint, fetch, file);
      });
  } catch (const Error &) {
    failure = std::current_exception();
  }
  // Every rank takes part in gathering each shard, however the writing went.
  for (const Checkpoint::Tensor &tensor :
       std::span(checkpoint.tensors).subspan(fetched))
    if (!runtime.findVariable(tensor.role, tensor.name)->holder.empty())
      fetch(tensor);
  runtime.releaseViews();
  peers.together([&] {
    if (failure)
      std::rethrow_exception(failure);
  });
}

static bool fits(const Checkpoint::Tensor &tensor, const VariableT &variable) {
  return tensor.type == variable.buffer->type &&
         tensor.shape == variable.buffer->shape;
}

[[noreturn]] static void refuse(const std::string &file,
                                const std::string &problem,
                                const std::string &remedy) {
  throw Error(escaped(file) + ": the checkpoint is of " + problem +
              "\nnote: resume with " + remedy +
              " that the run had, or choose another --checkpoint\n"
              "note: a new run can start from this file with --weights");
}

void Checkpointer::checkTensors(const Checkpoint &saved,
                                const std::string &file) const {
  auto refuseWeights = [&](const std::string &reason) {
    refuse(file, "another model, or of other trained weights: " + reason,
           "the model, --freeze and --trainable");
  };
  // Which controls a program has depends on how it was compiled.
  std::map<std::pair<Role, std::string_view>, const Checkpoint::Tensor *> left;
  for (const Checkpoint::Tensor &tensor : saved.tensors)
    if (tensor.role != Role::Control)
      left[{tensor.role, tensor.name}] = &tensor;
  for (const auto &variable : runtime.description().variables) {
    if (!isProgress(*variable) || variable->role == Role::Control)
      continue;
    auto found = left.extract({variable->role, variable->name});
    if (!found)
      refuseWeights("it lacks " + quoted(variable->name));
    if (!fits(*found.mapped(), *variable))
      refuseWeights("its " + quoted(variable->name) + " has the shape " +
                    formatShape(found.mapped()->shape) + ", not " +
                    formatShape(variable->buffer->shape));
  }
  if (!left.empty())
    refuseWeights("this run does not train " +
                  quoted(left.begin()->second->name));
}

/// The rows of a full step and of an epoch, which fix the rows of every step.
/// Absent unless the settings are those of a run on a data set.
static std::optional<std::pair<int64_t, int64_t>>
measureSteps(std::map<std::string, std::string> settings) {
  auto read = [&](const char *name) {
    const std::string &text = settings[name];
    int64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number <= INT32_MAX ? number : 0;
  };
  int64_t samples = read("the number of samples"), size = read("--batch-size");
  BatchOptions options;
  options.accumulate = read("--accumulate");
  options.dropLast = settings["--drop-last"] == "on";
  if (std::min({samples, size, options.accumulate}) < 1)
    return std::nullopt;
  BatchPlan plan(samples, size, options);
  return std::pair(std::min(plan.stepSize, plan.epochSize), plan.epochSize);
}

void Checkpointer::checkSettings(const Checkpoint &saved,
                                 const std::string &file,
                                 std::vector<std::string> &warnings) const {
  const std::string &model = runtime.description().fingerprint;
  if (!model.empty() && !saved.fingerprint.empty() &&
      model != saved.fingerprint)
    refuse(file, "another model", "the model");
  // Fewer ranks may accumulate what more of them took in one batch.
  std::optional steps = measureSteps(saved.settings);
  bool keepsSteps = steps && steps == measureSteps(listSettings());
  for (const Setting &setting : settings) {
    auto old = saved.settings.find(setting.name);
    if (old == saved.settings.end() || old->second == setting.value)
      continue;
    std::string change = setting.name + " was " + escaped(old->second) +
                         ", and is now " + escaped(setting.value);
    bool cutsSteps =
        setting.name == "--batch-size" || setting.name == "--accumulate";
    if (!setting.mayChange && !(cutsSteps && keepsSteps))
      refuse(file, "another run: " + change, "the flags and the data");
    warnings.push_back(change);
  }
}

void Checkpointer::restore(const Checkpoint &saved) {
  // What a run has learnt of one precision's range says nothing of another's.
  auto precision = saved.settings.find(precisionKey);
  bool isSamePrecision = precision != saved.settings.end() &&
                         precision->second == runtime.description().precision;
  auto isWanted = [&](const VariableT &variable) {
    if (variable.role != Role::Control ||
        variable.name == control::updateCount ||
        variable.name == control::randomCounter)
      return true;
    return isSamePrecision &&
           !(isScaleFixed && variable.name == control::lossScale);
  };

  trainer.resume(
      {peers.followFirst(saved.steps),
       peers.followFirst(isSamePrecision ? saved.widened
                                         : std::vector<std::string>())});
  std::map<const VariableT *, std::span<const std::byte>> values;
  for (const Checkpoint::Tensor &tensor : saved.tensors)
    if (const VariableT *variable =
            runtime.findVariable(tensor.role, tensor.name);
        variable && isProgress(*variable) && fits(tensor, *variable) &&
        isWanted(*variable))
      values[variable] = tensor.bytes;
  for (const auto &variable : runtime.description().variables) {
    if (!isProgress(*variable) ||
        !peers.followFirst(values.contains(variable.get())))
      continue;
    std::span<const std::byte> value = values[variable.get()];
    std::span<std::byte> view = runtime.bytes(*variable);
    std::ranges::copy(value, view.begin());
    peers.copyFromFirst(view);
    if (variable->role == Role::Control &&
        variable->name == control::randomCounter)
      separateDropout(runtime);
    runtime.releaseViews();
    MappedFile::evict(value);
  }
  runtime.prepare();
}

std::vector<std::string> Checkpointer::resume(const CheckpointFolder *folder) {
  std::vector<std::string> warnings;
  std::optional<MappedFile> file;
  Checkpoint saved;
  peers.together([&] {
    if (folder)
      saved = read(*folder, file, warnings);
  });
  restore(saved);
  return warnings;
}

Checkpoint Checkpointer::read(const CheckpointFolder &folder,
                              std::optional<MappedFile> &file,
                              std::vector<std::string> &warnings) const {
  for (int64_t step : folder.steps()) {
    std::string path = folder.fileOf(step).string();
    try {
      // Any other file that cannot be mapped may well be whole.
      if (std::error_code error; fs::file_size(path, error) == 0)
        throw DamagedCheckpoint(path, "it is empty");
      file.emplace(path);
      Checkpoint saved = readCheckpoint(file->bytes(), path);
      MappedFile::evict(file->bytes());
      if (saved.steps != step)
        throw Error(escaped(path) + ": the checkpoint is of step " +
                    std::to_string(saved.steps) + "\nnote: rename it to " +
                    quoted(folder.fileOf(saved.steps).string()));
      checkSettings(saved, path, warnings);
      checkTensors(saved, path);
      return saved;
    } catch (const DamagedCheckpoint &damage) {
      warnings.push_back(damage.what());
    }
  }
  std::string message = escaped(folder.path().string()) +
                        ": every checkpoint in the folder is damaged";
  for (const std::string &damage : warnings)
    message += "\nnote: " + damage;
  throw Error(message + "\nnote: copy them again, or remove them to start "
                        "afresh");
}

} // namespace demi
