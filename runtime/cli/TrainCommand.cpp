//===- TrainCommand.cpp - The train command, given a program --------------===//

#include "runtime/cli/TrainCommand.h"

#include "runtime/cli/Commentary.h"
#include "runtime/cli/LabelShift.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/Settings.h"
#include "runtime/cli/StopSignals.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/Text.h"
#include "runtime/train/Weights.h"

#include <chrono>
#include <unistd.h>

namespace fs = std::filesystem;

namespace demi {
namespace {

using Clock = std::chrono::steady_clock;

/// When checkpoints are due. Unless the flags count steps, that is once a
/// minute, or as seldom as keeps them to 2% of the time.
class Cadence {
public:
  explicit Cadence(const CheckpointFlags &flags) : flags(flags) {}

  bool isDueAfter(int64_t step, Clock::time_point now) const {
    return !flags.folder.empty() &&
           (flags.every ? step % *flags.every == 0 : now >= next);
  }
  void noteSave(Clock::time_point start, Clock::time_point end) {
    next = end + std::max(shortest, 50 * (end - start));
  }

private:
  static constexpr Clock::duration shortest = std::chrono::minutes(1);

  const CheckpointFlags &flags;
  Clock::time_point next = Clock::now() + shortest;
};

} // namespace

TrainingData::TrainingData(const Request &request) : train(request.data) {
  if (!request.evalData.empty())
    eval.emplace(request.evalData);
  const CheckpointFlags &flags = request.checkpoints;
  if (flags.folder.empty())
    return;
  checkpoints.emplace(flags.folder);
  if (std::vector<int64_t> steps = checkpoints->steps();
      !steps.empty() && !flags.resume)
    throw Error(escaped(flags.folder.string()) +
                ": the folder holds an earlier run's checkpoint, of step " +
                std::to_string(steps.front()) +
                "\nnote: add --resume to go on with that run; for a new one, "
                "choose another folder or remove the checkpoints");
}

std::vector<fs::path> TrainingData::files() const {
  std::vector<fs::path> all = train.files();
  if (eval)
    all.insert(all.end(), eval->files().begin(), eval->files().end());
  if (checkpoints)
    for (int64_t step : checkpoints->steps())
      all.push_back(checkpoints->fileOf(step));
  return all;
}

TrainCommand::TrainCommand(const Request &request, Runtime &runtime,
                           TrainingData &data, Recompiler *compiler)
    : request(request), runtime(runtime), data(data),
      trainer(runtime, request.input.string(), data.train, request.training,
              compiler) {
  if (data.checkpoints) {
    createCheckpointer();
    if (!data.checkpoints->steps().empty()) {
      resumeWarnings = checkpointer->resume(*data.checkpoints);
      savedStep = trainer.progress().steps;
    }
  }
  if (data.eval)
    evaluator.emplace(runtime, request.input.string(), *data.eval,
                      trainer.plan().batchSize);
}

void TrainCommand::createCheckpointer() {
  std::string recipe;
  for (const auto &[name, flag] :
       spellRecipe(readSettings(runtime.description()).value_or(StepFlags())))
    recipe += (recipe.empty() ? "" : " ") + flag;
  checkpointer.emplace(runtime, trainer, request.training, request.weights,
                       recipe);
}

void TrainCommand::warn(const std::vector<std::string> &warnings,
                        Commentary &commentary) {
  for (const std::string &warning : warnings) {
    commentary.warn(warning);
    history.warnings.push_back(warning);
  }
}

std::optional<Evaluation> TrainCommand::evaluate() {
  return evaluator ? std::optional(evaluator->evaluate()) : std::nullopt;
}

void TrainCommand::recordStep(const StepResult &result, double seconds) {
  if (!request.step.report.empty()) {
    history.steps.push_back({result.step, result.loss, result.learningRate,
                             result.lossScale, result.gradientNorm});
    if (result.overflow != StepResult::Overflow::None)
      history.events.push_back(
          {result.step, std::string(spell(result.overflow)), culpritOf(result),
           std::string(actionOf(result))});
  }
  try {
    if (log)
      log->append(result, seconds * 1e3);
  } catch (const Error &) {
    // The same Ctrl-C has ended the reader of a piped log.
    if (!StopSignals::caught())
      throw;
  }
}

std::string TrainCommand::describeResumption() const {
  std::string folder = escaped(data.checkpoints->path().string());
  return "\nnote: the checkpoint " +
         quoted(data.checkpoints->fileOf(*savedStep).string()) +
         " holds step " + std::to_string(*savedStep) + "; go on from it with " +
         (request.checkpoints.folder.empty() ? "--checkpoint " + folder + " "
                                             : "") +
         "--resume";
}

void TrainCommand::saveCheckpoint() {
  int64_t step = trainer.progress().steps;
  if (step == savedStep)
    return;
  try {
    // Rows that a power cut took could never be written again.
    if (log)
      log->sync();
    checkpointer->save(*data.checkpoints);
  } catch (const Error &error) {
    throw Error(error.what() + (savedStep ? describeResumption() : ""));
  }
  savedStep = step;
}

/// A new folder beside an output, or else in the working folder.
static fs::path chooseRescueFolder(const Request &request) {
  std::error_code error;
  fs::path stem = request.input.filename();
  for (const fs::path &output : {request.log, request.output})
    if (!output.empty() && !fs::is_other(output, error) &&
        !isOpenAs(output, STDOUT_FILENO) && !isOpenAs(output, STDERR_FILENO))
      stem = output;
  std::string name = stem.replace_extension().string() + "-checkpoint";
  fs::path folder = name;
  for (int number = 2; fs::exists(folder, error); ++number)
    folder = name + "-" + std::to_string(number);
  return folder;
}

std::string TrainCommand::rescue() {
  try {
    if (!data.checkpoints) {
      data.checkpoints.emplace(chooseRescueFolder(request));
      createCheckpointer();
    }
    saveCheckpoint();
    return describeResumption();
  } catch (const Error &error) {
    return std::string("\nnote: the run could not be saved: ") + error.what();
  }
}

void TrainCommand::takeSteps(Commentary &commentary) {
  const BatchPlan &plan = trainer.plan();
  Cadence cadence(request.checkpoints);
  int64_t step = trainer.progress().steps;
  for (Clock::time_point start = Clock::now(); !trainer.isDone();) {
    bool stops = StopSignals::caught() || !trainer.obstacle().empty();
    if (stops && trainer.isSettled())
      return;
    ++step;
    bool endsEpoch = step % plan.stepsPerEpoch == 0 || step == plan.steps;
    // The last one is left to the caller.
    bool saves = step < plan.steps && cadence.isDueAfter(step, start);
    // These must see the weights as this step leaves them.
    bool settles = saves || stops || (endsEpoch && evaluator);
    StepResult result =
        trainer.step(/*runAheadTo=*/settles ? step : plan.steps);
    Clock::time_point end = Clock::now();
    double seconds =
        std::chrono::duration<double>(end - std::exchange(start, end)).count();

    recordStep(result, seconds);
    commentary.addStep(result, seconds);
    warn(trainer.takeWarnings(), commentary);
    if (!trainer.obstacle().empty())
      continue;
    commentary.explain(result);
    if (saves) {
      saveCheckpoint();
      cadence.noteSave(end, Clock::now());
    }
    // A scheduler's SIGKILL would not wait for an evaluation.
    if (endsEpoch && (trainer.isDone() || !StopSignals::caught()))
      commentary.endEpoch(evaluate());
    if (settles)
      start = Clock::now();
  }
}

void TrainCommand::train(const std::function<void()> &writeOutput) {
  format::EntryKind kind = request.training.batches.accumulate > 1
                               ? format::EntryKind::Accumulate
                               : format::EntryKind::Train;
  std::vector<std::string> inputs = inputNames(*runtime.entries(kind).front());
  noteUnusedArrays(data.train, inputs);
  if (data.eval && data.eval->path() != data.train.path())
    noteUnusedArrays(*data.eval, inputs);
  warnOfLabelShift(runtime.description(), data.train);

  // With nowhere to save the run, a signal ends it at once.
  std::optional<StopSignals> signals;
  if (data.checkpoints)
    signals.emplace();
  int64_t stepsTaken = trainer.progress().steps;
  Commentary commentary(request, runtime, trainer.plan(), stepsTaken);
  warn(resumeWarnings, commentary);
  if (!request.log.empty())
    log.emplace(request.log, inputs);
  if (savedStep) {
    data.checkpoints->prune(*savedStep);
    if (log)
      log->resumeAfter(*savedStep);
  }
  bool isIdle = trainer.isDone(), hasReport = !request.step.report.empty();
  if (hasReport && !isIdle)
    history.steps.reserve(
        std::min<int64_t>(trainer.plan().steps - stepsTaken, 1 << 20));

  runtime.releaseViews();
  takeSteps(commentary);
  history.widened = trainer.progress().widened;
  if (!history.widened.empty())
    history.policy = formatWideningPolicy(history.widened);

  std::string failure = trainer.obstacle(), unsaved;
  if (!failure.empty()) {
    failure += rescue();
  } else if (!trainer.isDone()) {
    saveCheckpoint();
    commentary.suggestPolicy(history.widened);
    throw Interruption(StopSignals::caught(),
                       "Stopped by a signal" + describeResumption());
  } else if (data.checkpoints) {
    try {
      saveCheckpoint();
    } catch (const Error &error) {
      // The weights are smaller, and may still find room.
      unsaved = error.what();
    }
  }

  if (hasReport && !isIdle)
    history.layers = trainer.measureRanges();
  warn(trainer.takeWarnings(), commentary);
  if (isIdle)
    commentary.summarizeIdle(evaluate());
  else if (failure.empty())
    commentary.summarize();
  commentary.suggestPolicy(history.widened);
  if (!failure.empty())
    throw Error(failure);

  try {
    if (!request.output.empty()) {
      writeOutput();
      announceOutput(request);
    }
  } catch (const Error &error) {
    throw Error(error.what() + (unsaved.empty() ? "" : "\nnote: " + unsaved));
  }
  if (!unsaved.empty())
    throw Error(unsaved);
}

void saveSafetensors(Runtime &runtime, const fs::path &path) {
  std::vector<Array> arrays;
  for (const auto &variable : runtime.description().variables)
    if (isWeight(variable->role))
      arrays.push_back(arrayOver(variable->name, *variable->buffer,
                                 runtime.bytes(*variable)));
  writeSafetensors(arrays, path);
}

} // namespace demi
