//===- Session.cpp - Trains on batches that the caller brings -------------===//

#include "runtime/session/Session.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "runtime/session/BatchFeed.h"
#include "runtime/session/Gradients.h"
#include "runtime/train/Checkpointer.h"
#include "runtime/train/StepLog.h"
#include "runtime/train/Weights.h"

#include <set>

namespace fs = std::filesystem;

namespace demi {

using format::EntryKind;

struct Session::Impl {
  Impl(Program program, const SessionOptions &options,
       SessionCompiler *compiler)
      : options(options), table(std::move(program), options, compiler),
        runtime(table.runtime), feed(table, options.training.batches.steps) {}

  [[noreturn]] void fail(const std::string &problem) const {
    throw Error(escaped(options.runtime.name) + ": " + problem);
  }
  void warn(const std::vector<std::string> &more) {
    warnings.insert(warnings.end(), more.begin(), more.end());
    history.warnings.insert(history.warnings.end(), more.begin(), more.end());
  }
  /// A GPU would copy what `weights` has shown before and after each call.
  void endViews() {
    if (std::exchange(hasViews, false))
      runtime.releaseViews();
  }
  bool canTrain() const {
    return !runtime.entries(EntryKind::Train).empty() ||
           !runtime.entries(EntryKind::Accumulate).empty();
  }

  /// The program must have an entry that trains.
  Trainer &readyTrainer();
  void restore(const CheckpointFolder &folder);
  void resumeLater(const CheckpointFolder &folder);
  void finishResuming();
  /// Calls `action`, which takes or rehearses a step, and undoes it if it
  /// throws.
  template <typename Action>
  auto undoingFailure(const Action &action) {
    try {
      return action();
    } catch (...) {
      trainer->retract();
      throw;
    }
  }
  const format::EntryT &stage(const Batch &batch, EntryKind kind);

  SessionOptions options;
  EntryTable table;
  Runtime &runtime;
  BatchFeed feed;
  /// Both are absent until the program has an entry that trains.
  std::optional<Trainer> trainer;
  std::optional<Checkpointer> checkpointer;
  /// That of the table, when the trainer last looked at the program.
  int64_t generation = 0;
  /// A checkpoint that has given its weights, and waits for a trainer.
  struct Pending {
    fs::path folder;
    Progress progress;
    /// Whether weights have been set since, which must not be lost.
    bool hasNewerWeights = false;
  };
  std::optional<Pending> pending;
  /// The folders whose checkpoints are this run's.
  std::set<fs::path> ownFolders;
  RunRecord history;
  std::vector<std::string> warnings;
  bool hasViews = false, hasWarnedOfOutput = false;
};

Trainer &Session::Impl::readyTrainer() {
  if (!checkpointer) {
    trainer.emplace(runtime, options.runtime.name, feed, options.training,
                    table.canCompile() ? &table : nullptr);
    checkpointer.emplace(runtime, *trainer, options.training, options.weights,
                         options.recipe);
    runtime.releaseViews();
  }
  if (pending)
    finishResuming();
  if (generation != table.generation()) {
    trainer->reload();
    generation = table.generation();
  }
  return *trainer;
}

static void checkRate(float rate) {
  if (!std::isfinite(rate) || rate < 0)
    throw Error("the learning rate must be a finite number that is not "
                "negative");
}

Session::Session(Program program, const SessionOptions &options,
                 SessionCompiler *compiler) {
  const TrainOptions &training = options.training;
  checkRate(training.learningRate.value_or(0));
  if (training.schedule != control::Schedule::Constant &&
      !training.batches.steps)
    throw Error("a schedule that is not constant needs the number of steps");
  impl = std::make_unique<Impl>(std::move(program), options, compiler);
  if (!options.weights.empty()) {
    DataFile file(options.weights);
    if (std::vector<std::string> kept = loadWeights(impl->runtime, file);
        !kept.empty())
      impl->warn({escaped(options.weights.string()) + " lacks " +
                  formatNames(kept) + ", for which the program's values stay"});
  }
  if (impl->canTrain())
    impl->readyTrainer();
}

Session::~Session() = default;

void Session::selectVariant(int64_t variant) { impl->table.variant = variant; }

StepResult Session::step(std::span<const Batch> batches) {
  if (batches.empty())
    throw Error("a step needs at least one batch");
  impl->endViews();
  BatchFeed::Offer offer(impl->feed, batches,
                         batches.size() == 1 ? EntryKind::Train
                                             : EntryKind::Accumulate);
  Trainer &trainer = impl->readyTrainer();
  StepResult result = impl->undoingFailure([&] {
    StepResult taken = trainer.step();
    if (!trainer.obstacle().empty())
      throw Error(trainer.obstacle());
    return taken;
  });
  impl->warn(trainer.takeWarnings());
  addToRecord(impl->history, result);
  return result;
}

Session::Gradients Session::findGradients(const Batch &batch) {
  impl->endViews();
  BatchFeed::Offer offer(impl->feed, {&batch, 1}, EntryKind::Accumulate);
  impl->readyTrainer();
  return demi::findGradients(impl->runtime, impl->feed);
}

void Session::measureRanges(const Batch &batch) {
  impl->endViews();
  BatchFeed::Offer offer(impl->feed, {&batch, 1}, EntryKind::Train);
  Trainer &trainer = impl->readyTrainer();
  impl->history.layers =
      impl->undoingFailure([&] { return trainer.measureRanges(); });
}

const format::EntryT &Session::Impl::stage(const Batch &batch, EntryKind kind) {
  endViews();
  const Binding &binding = table.find(kind, batch);
  binding.check(batch);
  binding.stage(runtime, batch);
  return *binding.entry;
}

Evaluation Session::evaluate(const Batch &batch) {
  const format::EntryT &entry = impl->stage(batch, EntryKind::Evaluate);
  Evaluation total;
  keepingDropout(impl->runtime,
                 [&] { addEvaluation(impl->runtime, entry, 1, total); });
  return total;
}

std::vector<Array> Session::compute(const Batch &batch, EntryKind kind) {
  if (kind != EntryKind::Predict && kind != EntryKind::Run)
    throw Error("only Predict and Run entries compute the model's outputs");
  Runtime &runtime = impl->runtime;
  const format::EntryT &entry = impl->stage(batch, kind);
  runtime.wait(runtime.submit(entry));

  impl->hasViews = true;
  std::vector<Array> outputs;
  std::set<std::string_view> names;
  for (const auto &port : entry.outputs) {
    // A graph may list one value as an output twice.
    if (!names.insert(port->name).second)
      continue;
    Array output = arrayOver(port->name, *port->buffer, runtime.bytes(*port));
    if (description().precision == "fp16" && !impl->hasWarnedOfOutput &&
        !allFinite(output.bytes, port->buffer->type)) {
      impl->hasWarnedOfOutput = true;
      impl->warn({"output " + quoted(port->name) +
                  " holds inf or NaN\nnote: if it is finite with --precision "
                  "fp32, a value overflowed fp16"});
    }
    outputs.push_back(packedAs(declaredTypeOf(*port), output));
  }
  impl->endViews();
  return outputs;
}

float Session::learningRate() {
  if (std::optional rate = impl->options.training.learningRate)
    return *rate;
  if (!impl->runtime.hasControl(control::learningRate))
    impl->fail(
        impl->canTrain()
            ? "the program's optimizer has no learning rate"
            : "the learning rate is not known, since nothing trains yet");
  impl->hasViews = true;
  return impl->runtime.control(control::learningRate);
}

void Session::setLearningRate(float rate) {
  checkRate(rate);
  if (impl->trainer || !impl->table.canCompile()) {
    if (!impl->runtime.hasControl(control::learningRate))
      impl->fail("the program has no learning rate to set");
    impl->hasViews = true;
    impl->runtime.setControl(control::learningRate, rate);
  }
  impl->options.training.learningRate = rate;
}

std::vector<Array> Session::weights() {
  impl->hasViews = true;
  return viewWeights(impl->runtime);
}

std::vector<Array> Session::graphState() {
  impl->hasViews = true;
  std::vector<Array> arrays;
  for (const auto &variable : description().variables)
    if (variable->role == format::Role::Moment &&
        description().optimizer == "graph")
      arrays.push_back(arrayOver(variable->name, *variable->buffer,
                                 impl->runtime.bytes(*variable)));
  return arrays;
}

std::vector<std::string> Session::setWeights(const std::vector<Array> &arrays) {
  DataFile given("the new weights", arrays);
  std::vector<std::string> kept = loadWeights(impl->runtime, given);
  if (impl->pending)
    impl->pending->hasNewerWeights = true;
  return kept;
}

fs::path Session::saveCheckpoint(const fs::path &path) {
  if (!impl->canTrain())
    impl->fail("there is no run to save, since nothing in the program trains" +
               std::string(impl->table.canCompile()
                               ? " yet\nnote: take a step first"
                               : ""));
  int64_t step = impl->readyTrainer().progress().steps;
  CheckpointFolder folder(path);
  // Saving removes all but the newest.
  if (std::vector<int64_t> steps = folder.steps();
      !steps.empty() && !impl->ownFolders.contains(fs::canonical(path)))
    throw Error(escaped(path.string()) +
                ": the folder holds an earlier run's checkpoint, of step " +
                std::to_string(steps.front()) +
                "\nnote: resume to go on with that run; for a new one, choose "
                "another folder or remove the checkpoints");
  impl->checkpointer->save(folder);
  impl->ownFolders.insert(fs::canonical(path));
  return folder.fileOf(step);
}

void Session::Impl::restore(const CheckpointFolder &folder) {
  warn(checkpointer->resume(folder));
  runtime.releaseViews();
  Progress now = trainer->progress();
  auto isUndone = [&](const auto &row) { return row.step > now.steps; };
  std::erase_if(history.steps, isUndone);
  std::erase_if(history.events, isUndone);
}

/// Only a batch tells what to compile for training, and so which moments exist.
void Session::Impl::resumeLater(const CheckpointFolder &folder) {
  std::vector<int64_t> steps = folder.steps();
  for (int64_t step : steps) {
    try {
      fs::path path = folder.fileOf(step);
      if (std::error_code error; fs::file_size(path, error) == 0)
        throw DamagedCheckpoint(path.string(), "it is empty");
      DataFile file(path);
      loadWeights(runtime, file);
      pending = {fs::absolute(folder.path()), {step, {}}};
      return;
    } catch (const DamagedCheckpoint &damage) {
      if (step == steps.back())
        throw;
      warn({damage.what()});
    }
  }
}

void Session::Impl::finishResuming() {
  CheckpointFolder folder(pending->folder);
  if (std::ranges::count(folder.steps(), pending->progress.steps) == 0)
    throw Error(escaped(folder.fileOf(pending->progress.steps).string()) +
                ": the checkpoint has gone since it was resumed from\nnote: "
                "resume again");
  std::vector<Array> newer;
  if (pending->hasNewerWeights)
    for (const Array &weight : viewWeights(runtime))
      newer.push_back(packedAs(weight.type, weight));
  restore(folder);
  DataFile given("the new weights", newer);
  loadWeights(runtime, given);
  pending.reset();
}

bool Session::resume(const fs::path &path) {
  if (std::error_code error; !fs::exists(path, error) && !error)
    return false;
  CheckpointFolder folder(path);
  if (folder.steps().empty())
    return false;
  impl->endViews();
  if (impl->canTrain()) {
    impl->pending.reset();
    impl->readyTrainer();
    impl->restore(folder);
  } else {
    impl->resumeLater(folder);
  }
  impl->ownFolders.insert(fs::canonical(path));
  return true;
}

const format::DescriptionT &Session::description() const {
  return impl->runtime.description();
}

Progress Session::progress() const {
  if (impl->pending)
    return impl->pending->progress;
  return impl->trainer ? impl->trainer->progress() : Progress();
}

const RunRecord &Session::record() {
  RunRecord &history = impl->history;
  history.widened = progress().widened;
  history.policy =
      history.widened.empty() ? "" : formatWideningPolicy(history.widened);
  return history;
}

std::vector<std::string> Session::takeWarnings() {
  return std::exchange(impl->warnings, {});
}

} // namespace demi
