//===- Trainer.cpp - Steps a program through a data set -------------------===//

#include "runtime/train/Trainer.h"

#include "runtime/format/Text.h"

#include <bit>
#include <cmath>

namespace demi {

using format::EntryKind;
using format::EntryT;

std::vector<const EntryT *> requireEntries(const Runtime &runtime,
                                           const std::string &name,
                                           EntryKind kind) {
  std::vector<const EntryT *> entries = runtime.entries(kind);
  if (!entries.empty())
    return entries;
  if (runtime.description().loss == "none")
    throw Error(escaped(name) +
                ": the program is forward-only: it was compiled with --loss "
                "none\nnote: compile it again with a loss to train it");
  throw Error(escaped(name) + ": the program has no " +
              format::EnumNameEntryKind(kind) +
              " entry\nnote: compile it again with 'demi compile'");
}

void seedDropout(Runtime &runtime, uint64_t seed) {
  if (runtime.hasControl(control::randomCounter))
    runtime.setCounter(control::randomCounter, std::rotl(seed, 32));
}

static BatchPlan planBatches(const Samples &samples, const std::string &name,
                             const std::vector<const EntryT *> &entries,
                             const BatchOptions &options) {
  int64_t size = options.batchSize.value_or(batchSizeOf(*entries.front()));
  if (options.dropLast)
    samples.requireFullBatch(size);
  BatchPlan plan(samples.count(), size, options);

  std::string compiled;
  for (const EntryT *entry : entries)
    compiled +=
        (compiled.empty() ? "" : ", ") + std::to_string(batchSizeOf(*entry));
  for (int64_t needed : plan.sizes()) {
    if (findBatchSize(entries, needed))
      continue;
    std::string full = std::to_string(size), last = std::to_string(needed);
    if (!findBatchSize(entries, size))
      throw Error(escaped(name) + ": the program has no variant for " +
                  "--batch-size " + full + "; it has " + compiled +
                  "\nnote: compile it with --dim batch=" + full);
    throw Error(escaped(name) + ": " +
                describeLastBatch(samples.count(), size) +
                ", for which the program has no variant\n" +
                "note: compile it with --dim batch=" + full + "," + last +
                ", or leave that batch out with --drop-last");
  }
  return plan;
}

static void setControls(Runtime &runtime, const std::string &name,
                        const TrainOptions &options) {
  // A program that lacks a control behaves as if it had the neutral value.
  auto set = [&](std::string_view control, const std::string &flag,
                 std::optional<float> value, float neutral) {
    if (value && runtime.hasControl(control))
      runtime.setControl(control, *value);
    else if (value && *value != neutral)
      throw Error(escaped(name) + ": " + flag +
                  " does not apply to this program, whose optimizer is " +
                  escaped(runtime.description().optimizer));
  };
  set(control::learningRate, "--lr", options.learningRate, 0);
  set(control::momentum, "--momentum", options.momentum, 0);
  set(control::weightDecay, "--weight-decay", options.weightDecay, 0);
  set(control::lossScale, "--loss-scale", options.lossScale, 1);
  if (options.lossScale)
    set(control::dynamicLossScale, "--loss-scale", 0, 0);
  seedDropout(runtime, options.seed);
}

Trainer::Trainer(Runtime &runtime, const std::string &name, DataFile &data,
                 const TrainOptions &options, Recompiler *compiler)
    : runtime(runtime),
      samples(
          data,
          inputNames(*requireEntries(runtime, name, EntryKind::Train).front())),
      entries(samples.selectFrom(runtime.entries(EntryKind::Train))),
      batches(planBatches(samples, name, entries, options.batches)),
      sampler(batches, options.batches.shuffle ? std::optional(options.seed)
                                               : std::nullopt) {
  samples.checkValuesFor(*entries.front());
  setControls(runtime, name, options);
  for (int64_t size : batches.sizes())
    runtime.warmUp(*findBatchSize(entries, size));
}

static float controlOr(Runtime &runtime, std::string_view name, float absent) {
  return runtime.hasControl(name) ? runtime.control(name) : absent;
}

StepResult::Overflow Trainer::causeOfOverflow(const StepResult &result) {
  bool isScaled = result.lossScale > 1 ||
                  controlOr(runtime, control::dynamicLossScale, 0) != 0;
  if (std::isfinite(result.loss) && isScaled)
    return StepResult::Overflow::LossScale;
  // BF16 has the range of FP32.
  return runtime.description().precision == "fp16"
             ? StepResult::Overflow::Precision
             : StepResult::Overflow::Model;
}

Trainer::Started Trainer::start(int64_t step) {
  std::span<const int64_t> rows = sampler.rowsOf(step);
  const EntryT &entry = *findBatchSize(entries, rows.size());
  // The step does not run on a bad batch: a ReLU could swallow the value, and
  // the loss scale is not to blame for it.
  std::optional<NonFinite> badData = samples.fill(runtime, entry, rows);
  return {std::ssize(rows), badData,
          badData ? Ticket() : runtime.submit(entry)};
}

StepResult Trainer::step(int64_t runAheadTo) {
  Started current = next ? *next : start(stepsTaken);
  next.reset();
  StepResult result;
  result.step = ++stepsTaken;
  result.samples = current.samples;

  // This reads the controls, so the next step must not have started.
  if ((result.badData = current.badData)) {
    result.loss = result.gradientNorm = NAN;
    result.learningRate = controlOr(runtime, control::learningRate, 0);
    result.lossScale = controlOr(runtime, control::lossScale, 1);
    result.skipped = true;
    result.overflow = StepResult::Overflow::Data;
    return result;
  }

  if (runtime.queueDepth() > 1 &&
      stepsTaken < std::min(runAheadTo, batches.steps))
    next = start(stepsTaken);
  try {
    runtime.wait(current.call);
  } catch (const IndexError &error) {
    std::span<const int64_t> rows = sampler.rowsOf(result.step - 1);
    std::string note = "\nnote: this was step " + std::to_string(result.step);
    if (error.row >= 0 && error.row < result.samples)
      note += ", where row " + std::to_string(error.row) +
              " of the batch is row " + std::to_string(rows[error.row]) +
              " of the data";
    throw Error(error.what() + note);
  }
  result.loss = runtime.scalarOutput(current.call, "loss");
  result.count = runtime.scalarOutput(current.call, "count");
  result.gradientNorm = runtime.scalarOutput(current.call, "grad_norm");
  result.learningRate = runtime.scalarOutput(current.call, "lr");
  result.lossScale = runtime.scalarOutput(current.call, "loss_scale");
  result.skipped = runtime.scalarOutput(current.call, "skipped") != 0;
  // A batch with no counted label makes no update either, but is finite.
  if (result.skipped &&
      !(std::isfinite(result.loss) && std::isfinite(result.gradientNorm)))
    result.overflow = causeOfOverflow(result);
  return result;
}

} // namespace demi
