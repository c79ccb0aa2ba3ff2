//===- TrainCommand.cpp - The train command, given a program --------------===//

#include "runtime/cli/TrainCommand.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgressBar.h"
#include "runtime/cli/Quantities.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/Text.h"
#include "runtime/train/StepLog.h"
#include "runtime/train/Weights.h"

#include <array>
#include <cmath>
#include <iostream>
#include <unistd.h>

namespace demi {
namespace {

using Clock = std::chrono::steady_clock;
using Overflow = StepResult::Overflow;

/// Sums over some steps.
struct Tally {
  void add(const StepResult &result, double stepSeconds) {
    ++steps;
    seconds += stepSeconds;
    samples += result.samples;
    if (result.skipped) {
      ++skipped;
      ++byCause[static_cast<size_t>(result.overflow)];
    }
    if (std::isfinite(result.loss)) {
      lossSum += static_cast<double>(result.loss) * result.count;
      lossTerms += result.count;
    }
    if (!firstBadData)
      firstBadData = result.badData;
  }

  int64_t skippedFor(Overflow cause) const {
    return byCause[static_cast<size_t>(cause)];
  }

  int64_t steps = 0, samples = 0, skipped = 0;
  std::array<int64_t, static_cast<size_t>(Overflow::Data) + 1> byCause = {};
  double seconds = 0, lossSum = 0, lossTerms = 0;
  std::optional<NonFinite> firstBadData;
};

std::string describe(const Evaluation &evaluation) {
  std::string text = "eval loss " + formatLoss(evaluation.loss());
  if (evaluation.correct && evaluation.count >= 0.5) {
    double correct = std::abs(std::round(*evaluation.correct));
    double count = std::round(evaluation.count);
    text += ", accuracy " + formatFixed(100 * correct / count, 2) + "% (" +
            formatFixed(correct, 0) + " of " + formatFixed(count, 0) + ")";
  }
  if (evaluation.leftOut > 0)
    text += "; left out " + formatCount(evaluation.leftOut, "sample") +
            " with inf or NaN";
  return text;
}

void warnOfSkips(const Tally &run, bool isScaleFixed) {
  bool allSkipped = run.skipped == run.steps;
  if (allSkipped)
    std::cerr << "warning: every step was skipped, so the weights have not "
                 "changed\n";
  auto warn = [&](Overflow cause, const std::string &reason) {
    if (int64_t count = run.skippedFor(cause))
      std::cerr << "warning: skipped " << formatCount(count, "step") << " "
                << reason << "\n";
  };
  if (const std::optional<NonFinite> &bad = run.firstBadData)
    warn(Overflow::Data, "whose data holds inf or NaN, first in row " +
                             std::to_string(bad->row) + " of array " +
                             quoted(bad->array->origin.name));
  warn(Overflow::Precision,
       "that overflowed in fp16\nnote: --precision bf16 has the range of fp32");
  warn(Overflow::Model, "whose loss or gradients were not finite\n"
                        "note: a lower --lr may help");
  // A steered scale overflows now and then by design.
  if (isScaleFixed)
    warn(Overflow::LossScale, "whose scaled gradients overflowed\n"
                              "note: lower --loss-scale, or leave it at auto");
  else if (allSkipped)
    warn(Overflow::LossScale, "whose gradients overflowed at each loss scale");
  if (allSkipped)
    warn(Overflow::None, "with no label that counts");
}

} // namespace

TrainingData::TrainingData(const Request &request) : train(request.data) {
  if (!request.evalData.empty())
    eval.emplace(request.evalData);
}

std::vector<std::filesystem::path> TrainingData::files() const {
  std::vector<std::filesystem::path> all = train.files();
  if (eval)
    all.insert(all.end(), eval->files().begin(), eval->files().end());
  return all;
}

TrainCommand::TrainCommand(const Request &request, Runtime &runtime,
                           TrainingData &data, Recompiler *compiler)
    : request(request), runtime(runtime), data(data),
      trainer(runtime, request.input.string(), data.train, request.training,
              compiler) {
  if (data.eval)
    evaluator.emplace(runtime, request.input.string(), *data.eval,
                      trainer.plan().batchSize);
}

void TrainCommand::train() {
  std::vector<std::string> inputs =
      inputNames(*runtime.entries(format::EntryKind::Train).front());
  noteUnusedArrays(data.train, inputs);
  if (data.eval && data.eval->path() != data.train.path())
    noteUnusedArrays(*data.eval, inputs);

  const BatchPlan &plan = trainer.plan();
  std::ostream &console = consoleFor(request);
  console << "Training on " << formatCount(plan.samples, "sample")
          << " in batches of " << plan.sizes().front() << ": "
          << formatCount(plan.steps, "step") << ", ";
  if (std::optional<DeviceUse> device = runtime.deviceUse())
    console << "on " << device->name << " with " << formatBytes(device->bytes)
            << " of its memory" << std::endl;
  else
    console << formatCount(runtime.threads(), "thread") << std::endl;

  std::optional<StepLog> log;
  if (!request.log.empty())
    log.emplace(request.log, inputs);
  ProgressBar bar(plan.steps, !isOpenAs(request.log, STDERR_FILENO));
  // A small data set makes many short epochs, and a line for each would flood
  // the screen.
  constexpr int64_t maxLines = 100;
  int64_t epochs = (plan.steps - 1) / plan.stepsPerEpoch + 1;
  int64_t epochsPerLine = evaluator ? 1 : (epochs - 1) / maxLines + 1;

  runtime.releaseViews();
  Tally run, epoch;
  StepResult result;
  for (Clock::time_point start = Clock::now(); !trainer.isDone();) {
    // Evaluation must see the weights as its epoch leaves them.
    int64_t epochEnd =
        (result.step / plan.stepsPerEpoch + 1) * plan.stepsPerEpoch;
    result = trainer.step(/*runAheadTo=*/evaluator ? epochEnd : plan.steps);
    Clock::time_point end = Clock::now();
    double seconds =
        std::chrono::duration<double>(end - std::exchange(start, end)).count();
    run.add(result, seconds);
    epoch.add(result, seconds);
    if (log)
      log->append(result, seconds * 1e3);
    bar.show(result);
    if (result.step % plan.stepsPerEpoch != 0 && !trainer.isDone())
      continue;

    int64_t number = (result.step - 1) / plan.stepsPerEpoch + 1;
    if (number % epochsPerLine == 0 || trainer.isDone()) {
      std::string evaluation;
      if (evaluator) {
        evaluation = ", " + describe(evaluator->evaluate());
        start = Clock::now();
      }
      bar.clear();
      console << "  epoch " << number << ", step " << result.step << ": loss "
              << formatLoss(epoch.lossSum / epoch.lossTerms) << evaluation
              << std::endl;
    }
    epoch = {};
  }

  console << "Trained " << formatCount(run.steps, "step") << " in "
          << formatSeconds(run.seconds) << ": "
          << formatSeconds(run.seconds / run.steps) << " a step, "
          << formatFixed(run.samples / run.seconds, 1) << " samples a second, "
          << run.skipped << " skipped";
  if (result.lossScale != 1)
    console << ", last loss scale "
            << (result.lossScale >= 1 ? formatFixed(result.lossScale, 0)
                                      : formatLoss(result.lossScale));
  console << std::endl;
  if (request.output.empty())
    console << "The weights were not saved: -o FILE keeps them" << std::endl;
  warnOfSkips(run, request.training.lossScale.has_value());
}

void saveSafetensors(Runtime &runtime, const std::filesystem::path &path) {
  std::vector<Array> arrays;
  for (const auto &variable : runtime.description().variables)
    if (isWeight(variable->role))
      arrays.push_back(arrayOver(variable->name, *variable->buffer,
                                 runtime.bytes(*variable)));
  writeSafetensors(arrays, path);
}

} // namespace demi
