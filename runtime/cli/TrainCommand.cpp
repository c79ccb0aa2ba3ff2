//===- TrainCommand.cpp - The train command, given a program --------------===//

#include "runtime/cli/TrainCommand.h"

#include "runtime/cli/Commentary.h"
#include "runtime/cli/LabelShift.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/Profiling.h"
#include "runtime/cli/Ranks.h"
#include "runtime/cli/Settings.h"
#include "runtime/cli/StopSignals.h"
#include "runtime/core/Profiler.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/Text.h"
#include "runtime/train/Weights.h"

#include <chrono>
#include <iostream>
#include <unistd.h>

namespace fs = std::filesystem;

namespace demi {
namespace {

using Clock = std::chrono::steady_clock;

/// When checkpoints are due. Unless the flags count steps, that is once a
/// minute, or as seldom as keeps them to 2% of the time.
class Cadence {
public:
  Cadence(const CheckpointFlags &flags, Peers peers)
      : flags(flags), peers(peers) {}

  bool isDueAfter(int64_t step, Clock::time_point now) const {
    return !flags.folder.empty() &&
           (flags.every ? step % *flags.every == 0
                        : peers.followFirst(now >= next));
  }
  void noteSave(Clock::time_point start, Clock::time_point end) {
    next = end + std::max(shortest, 50 * (end - start));
  }

private:
  static constexpr Clock::duration shortest = std::chrono::minutes(1);

  const CheckpointFlags &flags;
  Peers peers;
  Clock::time_point next = Clock::now() + shortest;
};

} // namespace

TrainingData::TrainingData(const Request &request) : train(request.data) {
  if (!request.evalData.empty())
    eval.emplace(request.evalData);
  const CheckpointFlags &flags = request.checkpoints;
  if (flags.folder.empty() || !writesFiles(request))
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
    : request(request), runtime(runtime), data(data), peers(request.ranks),
      profiler(runtime.options().profile),
      trainer(runtime, request.input.string(), data.train, request.training,
              compiler) {
  peers.requireSame({{"--profile", profiler ? "on" : "off"}});
  if (!request.checkpoints.folder.empty()) {
    createCheckpointer();
    if (peers.any(data.checkpoints && !data.checkpoints->steps().empty())) {
      resumeWarnings = checkpointer->resume(data.folder());
      noteSaved();
    }
  }
  if (data.eval)
    evaluator.emplace(runtime, request.input.string(), *data.eval,
                      trainer.plan().shareOf(trainer.plan().batchSize, 0).rows);
}

void TrainCommand::createCheckpointer() {
  checkpointer.emplace(
      runtime, trainer, request.training, request.weights,
      joinRecipe(readSettings(runtime.description()).value_or(StepFlags())));
}

int TrainCommand::agreeOnSignal() const {
  // With nowhere to save the run, a signal ends it at once.
  return request.checkpoints.folder.empty()
             ? 0
             : static_cast<int>(peers.findLargest(StopSignals::caught()));
}

void TrainCommand::warn(const std::vector<std::string> &warnings,
                        Commentary &commentary) {
  for (const std::string &warning : warnings) {
    commentary.warn(warning);
    history.warnings.push_back(warning);
  }
}

std::optional<Evaluation> TrainCommand::evaluate() {
  if (!evaluator)
    return std::nullopt;
  HostWork work(profiler, "evaluate");
  return evaluator->evaluate();
}

void TrainCommand::recordStep(const StepResult &result, double seconds) {
  HostWork work(profiler, "log");
  if (!request.step.report.empty())
    addToRecord(history, result);
  try {
    if (log)
      log->append(result, seconds * 1e3);
  } catch (const Error &) {
    // The same Ctrl-C has ended the reader of a piped log.
    if (!StopSignals::caught())
      throw;
  }
}

void TrainCommand::noteSaved() {
  savedStep = trainer.progress().steps;
  if (const CheckpointFolder *folder = data.folder())
    resumption = "\nnote: the checkpoint " +
                 quoted(folder->fileOf(*savedStep).string()) + " holds step " +
                 std::to_string(*savedStep) + "; go on from it with " +
                 (request.checkpoints.folder.empty()
                      ? "--checkpoint " + escaped(folder->path().string()) + " "
                      : "") +
                 "--resume";
  resumption = peers.followFirst(resumption);
}

void TrainCommand::saveCheckpoint() {
  if (trainer.progress().steps == savedStep)
    return;
  HostWork work(profiler, "save a checkpoint");
  try {
    // Rows that a power cut took could never be written again.
    peers.together([&] {
      if (log)
        log->sync();
    });
    checkpointer->save(data.folder());
  } catch (const Error &error) {
    throw Error(error.what() + resumption);
  }
  noteSaved();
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
    if (!checkpointer) {
      peers.together([&] {
        if (peers.isFirst())
          data.checkpoints.emplace(chooseRescueFolder(request));
      });
      createCheckpointer();
    }
    saveCheckpoint();
    return resumption;
  } catch (const Error &error) {
    return std::string("\nnote: the run could not be saved: ") + error.what();
  }
}

void TrainCommand::takeSteps(Commentary &commentary) {
  const BatchPlan &plan = trainer.plan();
  Cadence cadence(request.checkpoints, peers);
  int64_t step = trainer.progress().steps;
  for (Clock::time_point start = Clock::now(); !trainer.isDone();) {
    bool stops = agreeOnSignal() || !trainer.obstacle().empty();
    if (stops && trainer.isSettled())
      return;
    ++step;
    bool endsEpoch = step % plan.stepsPerEpoch == 0 || step == plan.steps;
    // The last one is left to the caller.
    bool saves = step < plan.steps && cadence.isDueAfter(step, start);
    // These must see the weights as this step leaves them.
    bool settles = saves || stops || (endsEpoch && evaluator);
    // A profile waits for each call, so the next step's would count as this
    // one's.
    StepResult result =
        trainer.step(/*runAheadTo=*/settles || profiler ? step : plan.steps);
    Clock::time_point end = Clock::now();
    if (profiler)
      profiler->addStep("step " + std::to_string(step), start, end);
    double seconds = secondsBetween(std::exchange(start, end), end);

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
    if (endsEpoch && (trainer.isDone() || !agreeOnSignal()))
      commentary.endEpoch(evaluate());
    if (settles)
      start = Clock::now();
  }
}

void TrainCommand::train(const std::function<void()> &writeOutput) {
  format::EntryKind kind =
      chooseTrainingKind(runtime, request.training.batches.accumulate);
  std::vector<std::string> inputs = inputNames(*runtime.entries(kind).front());
  noteUnusedArrays(data.train, inputs);
  if (data.eval && data.eval->path() != data.train.path())
    noteUnusedArrays(*data.eval, inputs);
  if (std::string shift = findLabelShift(runtime.description(), data.train);
      !shift.empty())
    std::cerr << "warning: " << shift << "\n";

  std::optional<StopSignals> signals;
  if (checkpointer)
    signals.emplace();
  int64_t stepsTaken = trainer.progress().steps;
  Commentary commentary(request, runtime, trainer.plan(), stepsTaken);
  warn(resumeWarnings, commentary);
  if (!request.log.empty() && peers.isFirst())
    log.emplace(request.log, inputs);
  if (savedStep && peers.isFirst()) {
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
  // Another rank may have failed in the last step, which then must not count.
  peers.meet();
  history.widened = trainer.progress().widened;
  if (!history.widened.empty())
    history.policy = formatWideningPolicy(history.widened);

  std::string failure = trainer.obstacle(), unsaved;
  if (!failure.empty()) {
    failure += rescue();
  } else if (!trainer.isDone()) {
    saveCheckpoint();
    commentary.suggestPolicy(history.widened);
    reportProfile(request, runtime);
    throw Interruption(agreeOnSignal(), "Stopped by a signal" + resumption);
  } else if (checkpointer) {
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
      gatherWeights(runtime);
      peers.together([&] {
        if (peers.isFirst())
          writeOutput();
      });
      announceOutput(request);
    }
  } catch (const Error &error) {
    throw Error(error.what() + (unsaved.empty() ? "" : "\nnote: " + unsaved));
  }
  if (!unsaved.empty())
    throw Error(unsaved);
  // Last, so that its failure costs nothing else.
  reportProfile(request, runtime);
}

void saveSafetensors(Runtime &runtime, const fs::path &path) {
  writeSafetensors(viewWeights(runtime), path);
}

} // namespace demi
