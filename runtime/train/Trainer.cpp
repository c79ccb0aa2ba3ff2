//===- Trainer.cpp - Steps a program through a data set -------------------===//

#include "runtime/train/Trainer.h"

#include "runtime/core/Profiler.h"
#include "runtime/format/Text.h"
#include "runtime/train/Diagnosis.h"
#include "runtime/train/ScaleFit.h"
#include "runtime/train/Weights.h"

#include <bit>

namespace demi {

using Overflow = StepResult::Overflow;

/// The first steps, which try to measure a scale until one of them can.
static constexpr int64_t measuringSteps = 8;
/// How many steps in a row may fail before a run gives up. The weights stay as
/// they are meanwhile, so only another batch could end the series.
static constexpr int64_t modelPatience = 20, otherPatience = 100;
/// How often one step may be widened.
static constexpr int mostWidenings = 24;

void seedDropout(Runtime &runtime, uint64_t seed) {
  if (runtime.hasControl(control::randomCounter))
    runtime.setCounter(control::randomCounter, std::rotl(seed, 32));
  separateDropout(runtime);
}

void separateDropout(Runtime &runtime) {
  constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15;
  uint64_t distance = goldenRatio * Peers(runtime.options().ranks).rank();
  if (distance != 0 && runtime.hasControl(control::randomCounter))
    runtime.setCounter(control::randomCounter,
                       runtime.counter(control::randomCounter) + distance);
}

static void setControls(Runtime &runtime, const std::string &name,
                        const TrainOptions &options, int64_t steps) {
  // A program that lacks a control behaves as if it had the neutral value.
  std::string reason =
      ", whose optimizer is " + escaped(runtime.description().optimizer);
  auto set = [&](std::string_view control, const std::string &flag,
                 std::optional<float> value, float neutral) {
    if (value && runtime.hasControl(control))
      runtime.setControl(control, *value);
    else if (value && *value != neutral)
      throw Error(escaped(name) + ": " + flag +
                  " does not apply to this program" + reason);
  };
  set(control::learningRate, "--lr", options.learningRate, 0);
  set(control::momentum, "--momentum", options.momentum, 0);
  set(control::weightDecay, "--weight-decay", options.weightDecay, 0);
  set(control::lossScale, "--loss-scale", options.lossScale, 1);
  if (options.lossScale)
    set(control::dynamicLossScale, "--loss-scale", 0, 0);

  if (runtime.hasControl(control::watch))
    runtime.setControl(control::watch, 1);
  else
    reason = ", which an earlier demi compiled\nnote: compile it again";
  set(control::clipNorm, "--clip-norm", options.clipNorm, 0);
  set(control::warmupUpdates, "--warmup", options.warmup, 0);
  set(control::schedule, "--schedule", static_cast<int>(options.schedule), 0);
  if (runtime.hasControl(control::totalUpdates))
    runtime.setControl(control::totalUpdates, steps);
  seedDropout(runtime, options.seed);
}

Trainer::Trainer(Runtime &runtime, const std::string &name, DataFile &data,
                 const TrainOptions &options, Recompiler *compiler)
    : runtime(runtime), name(name), compiler(compiler),
      dataFeed(std::in_place, runtime, name, data, options.batches,
               options.seed),
      runner(runtime, *dataFeed), reference(runtime, runner, compiler) {
  begin(options);
}

Trainer::Trainer(Runtime &runtime, const std::string &name, Feed &feed,
                 const TrainOptions &options, Recompiler *compiler)
    : runtime(runtime), name(name), compiler(compiler), runner(runtime, feed),
      reference(runtime, runner, compiler) {
  begin(options);
}

void Trainer::begin(const TrainOptions &options) {
  runner.peers.requireSame(
      {{"their means to recompile",
        compiler ? "the program's source" : "no source that fits"}});
  setControls(runtime, name, options, feed().countSteps());
  isSteered = controlOr(runtime, control::dynamicLossScale, 0) != 0;
  lacksScale = isSteered && runner.canRehearse();
  runner.load();
}

void Trainer::resume(const Progress &from) {
  if (compiler && from.widened != widened &&
      runtime.description().precision != "fp32")
    widenOnly(from.widened);
  else
    widened = from.widened;
  stepsTaken = from.steps;
  stalledSteps = 0;
  lacksScale = isSteered && runner.canRehearse();
}

void Trainer::widen(const std::vector<std::string> &nodes) {
  std::vector<std::string> all = widened;
  all.insert(all.end(), nodes.begin(), nodes.end());
  widenOnly(std::move(all));
}

void Trainer::widenOnly(std::vector<std::string> all) {
  HostWork work(runtime.options().profile, "recompile");
  reference.release();
  if (!compiler->widenInPlace(all))
    replaceProgram(all);
  widened = std::move(all);
  runner.peers.together([&] { runner.load(); });
}

void Trainer::replaceProgram(const std::vector<std::string> &nodes) {
  // The running program stays whole until its successor is.
  Program program;
  std::optional<Runtime> successor;
  runner.peers.together([&] { program = compiler->widen(nodes); });
  runner.peers.together(
      [&] { successor.emplace(std::move(program), runtime.options()); });
  copyVariables(runtime, *successor, [](format::Role role) {
    return isWeight(role) || role == format::Role::Moment ||
           role == format::Role::Control;
  });
  runtime = std::move(*successor);
}

void Trainer::chooseScale() {
  HostWork work(runtime.options().profile, "measure the loss scale");
  // Only the program's state decides, so a resumed run does as the first would.
  lacksScale = stepsTaken < measuringSteps &&
               runtime.control(control::gradientPeak) == 0;
  if (lacksScale)
    lacksScale = !startScale(runtime, runner, reference, stepsTaken, warnings);
  runtime.releaseViews();
}

StepResult Trainer::attempt(int64_t runAheadTo, bool &hasHalted) {
  if (lacksScale)
    chooseScale();
  StepRunner::Started current = next ? *next : runner.start(stepsTaken);
  next.reset();
  runner.complete(current);
  if (runtime.queueDepth() > 1 && !current.badData && !lacksScale &&
      stepsTaken + 1 < std::min(runAheadTo, feed().countSteps()) &&
      !feed().idlesRank(stepsTaken + 1))
    next = runner.start(stepsTaken + 1);
  StepResult result = runner.await(current);
  if ((hasHalted = runner.hasHalted(current))) {
    next.reset();
    runner.rewind(current);
  }
  return result;
}

static std::string describeFault(const StepResult &result) {
  return "step " + std::to_string(result.step) +
         (result.node.empty() ? "" : ", at node " + quoted(result.node));
}

std::vector<std::string> Trainer::chooseWidening(const Diagnosis &diagnosis,
                                                 int widenings) {
  auto withoutWidened = [&](std::vector<std::string> nodes) {
    std::erase_if(nodes, [&](const std::string &node) {
      return std::ranges::count(widened, node) > 0;
    });
    return nodes;
  };
  for (const auto *nodes : {&diagnosis.large, &diagnosis.surroundings})
    if (auto half = withoutWidened(compiler->selectHalf(*nodes)); !half.empty())
      return half;
  // A value that was rounded away leaves no trace of where. Twice as many nodes
  // each time reach that place in few compilations.
  std::vector half = withoutWidened(compiler->selectHalf(diagnosis.earlier));
  half.resize(std::min(half.size(), size_t{1} << widenings));
  if (!half.empty())
    return half;
  // A node that counts as FP32 may still have a half op in it.
  std::vector rest = withoutWidened(diagnosis.surroundings);
  return rest.empty() ? withoutWidened(diagnosis.earlier) : rest;
}

void Trainer::demandWidening(const StepResult &result,
                             const std::vector<std::string> &nodes,
                             const std::string &hindrance) {
  NodeList all;
  all.add(widened);
  all.add(nodes);
  const std::string &precision = runtime.description().precision;
  needsCompiler = true;
  stoppedBy = escaped(name) + ": a value is beyond the precision of " +
              precision + " in " + describeFault(result) +
              "\nnote: it must be kept in fp32, and " + hindrance +
              "\nnote: or recompile with 'demi compile --precision " +
              (precision == "fp16" ? "bf16" : "fp32") +
              "', or with --policy and a file that holds these lines:\n" +
              formatWideningPolicy(all.names());
  stoppedBy.pop_back();
}

bool Trainer::repair(StepResult &result, int widenings) {
  HostWork work(runtime.options().profile, "diagnose an overflow");
  Diagnosis diagnosis = diagnose(result, runtime, runner, reference);
  result.overflow = diagnosis.cause;
  result.node = diagnosis.node;
  result.isUnconfirmed = diagnosis.isUnconfirmed;
  if (diagnosis.cause == Overflow::LossScale && isSteered)
    lowerScale(runtime, runner, stepsTaken);
  else if (isSteered)
    runtime.setControl(control::cleanSteps, 0);

  if (diagnosis.cause == Overflow::Precision && !compiler) {
    demandWidening(result, diagnosis.surroundings,
                   "that takes a compiler: 'demi train' widens what it must by "
                   "itself, given the model, or the program and --source "
                   "MODEL.onnx");
    return false;
  }
  if (diagnosis.cause == Overflow::Precision && widenings < mostWidenings) {
    std::vector<std::string> nodes = diagnosis.surroundings;
    try {
      nodes = chooseWidening(diagnosis, widenings);
      if (!nodes.empty()) {
        widen(nodes);
        result.widened = nodes;
        return true;
      }
    } catch (const Error &error) {
      demandWidening(result, nodes,
                     std::string("widening it failed: ") + error.what());
      return false;
    }
  }
  runner.skip(stepsTaken);
  return false;
}

void Trainer::watchForStall(const StepResult &result) {
  if (!result.skipped) {
    // A batch with no counted label shows nothing.
    stalledSteps = result.count > 0 ? 0 : stalledSteps;
    return;
  }
  int64_t patience = result.overflow == Overflow::Model ? modelPatience
                     : result.overflow == Overflow::Data
                         ? std::max(otherPatience, feed().countStepsPerEpoch())
                         : otherPatience;
  if (++stalledSteps < patience || !stoppedBy.empty())
    return;
  stoppedBy = escaped(name) +
              ": training cannot go on: " + std::to_string(stalledSteps) +
              " steps in a row were skipped. " + "In " + describeFault(result) +
              ", ";
  switch (result.overflow) {
  case Overflow::Data:
    stoppedBy += "row " + std::to_string(result.badData->row) + " of array " +
                 quoted(result.badData->array->origin.name) +
                 " holds inf or NaN";
    break;
  case Overflow::LossScale:
    stoppedBy += "the scaled gradients overflow\nnote: lower --loss-scale, or "
                 "leave it at auto";
    break;
  case Overflow::Precision:
    stoppedBy += runner.canRehearse()
                     ? "half precision fails, and widening has not helped\n"
                       "note: use --precision fp32"
                     : "a value seems to overflow fp16\nnote: compile the "
                       "program again, to learn which";
    break;
  default:
    stoppedBy +=
        result.isUnconfirmed
            ? "the model makes inf or NaN\nnote: 'demi train' with the "
              "model, or with --source, tells whether it does in fp32"
            : "the model itself makes inf or NaN, in fp32 too";
    stoppedBy += "\nnote: check that node's operands; if the run has diverged, "
                 "a lower --lr or --clip-norm may help";
  }
}

void Trainer::retract() {
  stepsTaken = lastStart.step;
  stalledSteps = 0;
  stoppedBy.clear();
  needsCompiler = false;
  runner.rewind(lastStart);
}

StepResult Trainer::step(int64_t runAheadTo) {
  lastStart = runner.mark(stepsTaken);
  StepResult result, repaired;
  for (int widenings = 0;; ++widenings) {
    bool hasHalted = false;
    result = attempt(runAheadTo, hasHalted);
    // A batch with no counted label makes no update either, but is finite.
    if (!hasHalted && !result.badData && !result.isFinite())
      result.overflow = inferCause(result, runtime, isSteered);
    if (!hasHalted || !repair(result, widenings))
      break;
    if (widenings == 0)
      repaired.node = result.node;
    std::ranges::move(result.widened, std::back_inserter(repaired.widened));
  }
  if (!result.skipped && !repaired.widened.empty()) {
    result.overflow = Overflow::Precision;
    result.node = std::move(repaired.node);
    result.widened = std::move(repaired.widened);
  }
  ++stepsTaken;
  watchForStall(result);
  return result;
}

std::vector<LayerRange> Trainer::measureRanges() {
  if (!runner.canRehearse())
    return {};
  lastStart = runner.mark(stepsTaken);
  Trace trace(Trace::Depth::Everything);
  runner.rehearse(std::max<int64_t>(stepsTaken - 1, 0),
                  runtime.control(control::lossScale), &trace);
  return trace.layers();
}

} // namespace demi
