//===- Commentary.cpp - Tells people how a run is going -------------------===//

#include "runtime/cli/Commentary.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/Quantities.h"
#include "runtime/format/Text.h"
#include "runtime/train/StepLog.h"

#include <cmath>
#include <iostream>
#include <unistd.h>

namespace demi {

using Overflow = StepResult::Overflow;

Commentary::Commentary(const Request &request, const Runtime &runtime,
                       const BatchPlan &plan, int64_t stepsTaken)
    : request(request), plan(plan),
      bar(stepsTaken, plan.steps, !isOpenAs(request.log, STDERR_FILENO)),
      firstStep(stepsTaken + 1), lastStep(stepsTaken) {
  std::ostream &text = console();
  text << "Training on " << formatCount(plan.samples, "sample")
       << " in batches of " << plan.sizes().front();
  if (int64_t batches = request.training.batches.accumulate; batches > 1)
    text << ", " << batches << " batches to a step";
  text << ": " << formatCount(plan.steps, "step") << ", ";
  if (plan.ranks > 1)
    text << plan.ranks << " ranks, the first "
         << (runtime.deviceUse() ? "" : "with ");
  if (std::optional<DeviceUse> device = runtime.deviceUse())
    text << "on " << device->name << " with " << formatBytes(device->bytes)
         << " of its memory\n";
  else
    text << formatCount(runtime.threads(), "thread") << "\n";

  std::string folder = quoted(request.checkpoints.folder.string());
  if (stepsTaken > 0)
    text << "Resuming after step " << stepsTaken << ", from " << folder << "\n";
  else if (request.checkpoints.resume)
    text << "Starting afresh: " << folder << " holds no step yet\n";
  text.flush();
  const std::string &loss = runtime.description().loss;
  if (plan.ranks > 1 && loss.starts_with("output:"))
    std::cerr
        << "note: the ranks average the graph's own loss. That equals one "
           "process's only if it is a mean over the rows, or a mean "
           "cross-entropy with nothing added\n";
}

std::ostream &Commentary::console() {
  bar.clear();
  return consoleFor(request);
}

void Commentary::warn(const std::string &warning) {
  bar.clear();
  std::cerr << "warning: " << warning << "\n";
}

void Commentary::Tally::add(const StepResult &result, double stepSeconds) {
  ++steps;
  seconds += stepSeconds;
  samples += result.samples;
  skipped += result.skipped;
  if (std::isfinite(result.loss)) {
    lossSum += static_cast<double>(result.loss) * result.count;
    lossTerms += result.count;
  }
}

static std::string placeOf(const StepResult &result) {
  if (const std::optional<NonFinite> &bad = result.badData)
    return "row " + std::to_string(bad->row) + " of array " +
           quoted(bad->array->origin.name);
  return result.node.empty() ? "" : "node " + quoted(result.node);
}

void Commentary::addStep(const StepResult &result, double seconds) {
  lastStep = result.step;
  lastScale = result.lossScale;
  run.add(result, seconds);
  epoch.add(result, seconds);
  if (result.skipped && ++skipsFor(result.overflow).count == 1)
    skipsFor(result.overflow).firstPlace = placeOf(result);
  bar.show(result);
}

static std::string describeFault(const StepResult &result) {
  std::string place = placeOf(result);
  if (result.overflow == Overflow::Data)
    return place + " holds inf or NaN";
  if (result.overflow == Overflow::LossScale)
    return "its scaled gradients overflowed";
  if (result.overflow == Overflow::Precision)
    return (place.empty() ? "a value" : place) +
           " overflowed in half precision";
  if (result.isUnconfirmed && !place.empty())
    return place + " makes inf or NaN; 'demi train' with the model, or with "
                   "--source, tells whether it does in fp32 too";
  return place.empty() ? "its loss or gradients were not finite"
                       : place + " makes inf or NaN, even in fp32";
}

void Commentary::explain(const StepResult &result) {
  constexpr int64_t linesPerCause = 5;
  if (!result.widened.empty())
    console() << "  step " << result.step << ": "
              << (result.node.empty() ? "a value"
                                      : "node " + quoted(result.node))
              << " overflowed in half precision, so the step was taken again "
                 "with this policy:\n"
              << formatWideningPolicy(result.widened) << std::flush;
  // A steered scale overflows now and then by design.
  bool isRoutine =
      result.overflow == Overflow::LossScale && !request.training.lossScale;
  if (!result.skipped || result.overflow == Overflow::None || isRoutine)
    return;
  int64_t lines = ++skipsFor(result.overflow).explained;
  if (lines <= linesPerCause)
    warn("step " + std::to_string(result.step) +
         " was skipped: " + describeFault(result) +
         (lines == linesPerCause
              ? "\nnote: more such steps are only counted; --log has each"
              : ""));
}

static std::string describe(const std::optional<Evaluation> &evaluation) {
  if (!evaluation)
    return "";
  std::string text = ", eval loss " + formatLoss(evaluation->loss());
  if (evaluation->correct && evaluation->count >= 0.5) {
    double correct = std::abs(std::round(*evaluation->correct));
    double count = std::round(evaluation->count);
    text += ", accuracy " + formatFixed(100 * correct / count, 2) + "% (" +
            formatFixed(correct, 0) + " of " + formatFixed(count, 0) + ")";
  }
  if (evaluation->leftOut > 0)
    text += "; left out " + formatCount(evaluation->leftOut, "sample") +
            " with inf or NaN";
  return text;
}

void Commentary::endEpoch(const std::optional<Evaluation> &evaluation) {
  // A small data set makes many short epochs, and a line for each would flood
  // the screen.
  constexpr int64_t maxLines = 100;
  auto epochOf = [&](int64_t step) {
    return (step - 1) / plan.stepsPerEpoch + 1;
  };
  int64_t epochsPerLine = (epochOf(plan.steps) - 1) / maxLines + 1;
  if (evaluation || epochOf(lastStep) % epochsPerLine == 0 ||
      lastStep == plan.steps)
    console() << "  epoch " << epochOf(lastStep) << ", step " << lastStep
              << (epoch.lossTerms > 0
                      ? ": loss " + formatLoss(epoch.lossSum / epoch.lossTerms)
                      : ": no loss")
              << describe(evaluation) << std::endl;
  epoch = {};
}

void Commentary::warnOfSkips() {
  bool allSkipped = run.skipped == run.steps;
  if (allSkipped)
    warn("every step was skipped, so the weights have not changed" +
         (firstStep > 1 ? " since step " + std::to_string(firstStep - 1) : ""));
  auto warnOf = [&](Overflow cause, const std::string &reason,
                    const std::string &remedy = "") {
    if (const Skips &some = skipsFor(cause); some.count > 0)
      warn("skipped " + formatCount(some.count, "step") + " " + reason +
           (some.firstPlace.empty() ? "" : ", first in " + some.firstPlace) +
           (remedy.empty() ? "" : "\nnote: " + remedy));
  };
  warnOf(Overflow::Data, "whose data holds inf or NaN");
  warnOf(Overflow::Precision, "that overflowed in half precision",
         "--precision bf16 has the range of fp32");
  warnOf(Overflow::Model, "whose loss or gradients were not finite",
         "a lower --lr may help");
  if (request.training.lossScale)
    warnOf(Overflow::LossScale, "whose scaled gradients overflowed",
           "lower --loss-scale, or leave it at auto");
  else if (allSkipped)
    warnOf(Overflow::LossScale,
           "whose gradients overflowed at each loss scale");
  if (allSkipped)
    warnOf(Overflow::None, "with no label that counts");
}

void Commentary::summarize() {
  std::ostream &text = console();
  text << "Trained " << formatCount(run.steps, "step") << " in "
       << formatSeconds(run.seconds) << ": "
       << formatSeconds(run.seconds / run.steps) << " a step, "
       << formatFixed(run.samples / run.seconds, 1) << " samples a second, "
       << run.skipped << " skipped";
  if (lastScale != 1)
    text << ", last loss scale "
         << (lastScale >= 1 ? formatFixed(lastScale, 0)
                            : formatLoss(lastScale));
  text << std::endl;
  if (request.output.empty() && request.checkpoints.folder.empty())
    text << "The weights were not saved: -o FILE keeps them" << std::endl;
  warnOfSkips();
}

void Commentary::summarizeIdle(const std::optional<Evaluation> &evaluation) {
  console() << "The run is complete already" << describe(evaluation)
            << "; more --steps or --epochs would extend it" << std::endl;
  if (lastStep > plan.steps)
    warn("the weights are those of step " + std::to_string(lastStep) +
         ", though the flags ask for " + formatCount(plan.steps, "step"));
}

void Commentary::suggestPolicy(const std::vector<std::string> &widened) {
  if (!widened.empty())
    console() << "The run widened " << formatCount(widened.size(), "node")
              << ". To start with that plan, give --policy a file that holds:\n"
              << formatWideningPolicy(widened) << std::flush;
}

} // namespace demi
