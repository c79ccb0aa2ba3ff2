//===- StepRunner.cpp - The calls that make up a step ---------------------===//

#include "runtime/train/StepRunner.h"

#include "runtime/format/Text.h"
#include "runtime/train/Trace.h"

#include <numbers>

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

float controlOr(Runtime &runtime, std::string_view name, float absent) {
  return runtime.hasControl(name) ? runtime.control(name) : absent;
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
                  "\nnote: compile it with --dim batch=" + full +
                  ", or give 'demi train' the model as --source");
    throw Error(escaped(name) + ": " +
                describeLastBatch(samples.count(), size) +
                ", for which the program has no variant\n" +
                "note: compile it with --dim batch=" + full + "," + last +
                ", give 'demi train' the model as --source, or leave that "
                "batch out with --drop-last");
  }
  return plan;
}

StepRunner::StepRunner(Runtime &runtime, const std::string &name,
                       DataFile &data, const BatchOptions &options,
                       uint64_t seed)
    : runtime(runtime),
      kind(options.accumulate > 1 ? EntryKind::Accumulate : EntryKind::Train),
      samples(data, inputNames(*requireEntries(runtime, name, kind).front())),
      entries(samples.selectFrom(runtime.entries(kind))),
      batches(planBatches(samples, name, entries, options)),
      sampler(batches, options.shuffle ? std::optional(seed) : std::nullopt) {
  samples.checkValuesFor(*entries.front());
}

void StepRunner::load() {
  entries = samples.selectFrom(runtime.entries(kind));
  for (int64_t size : batches.sizes())
    runtime.warmUp(*findBatchSize(entries, size));
  if (kind == EntryKind::Train)
    return;
  update =
      requireEntries(runtime, runtime.options().name, EntryKind::Update)[0];
  runtime.warmUp(*update);
}

std::span<const int64_t> StepRunner::batchOf(int64_t step, int64_t firstRow) {
  std::span<const int64_t> rest = sampler.rowsOf(step).subspan(firstRow);
  return rest.first(std::min(batches.batchSize, std::ssize(rest)));
}

void StepRunner::forEachBatch(
    int64_t step,
    const std::function<void(const EntryT &, std::span<const int64_t>)>
        &visit) {
  for (int64_t row = 0; row < batches.sizeOf(step); row += batches.batchSize) {
    std::span<const int64_t> rows = batchOf(step, row);
    visit(*findBatchSize(entries, rows.size()), rows);
  }
}

static Ticket submit(Runtime &runtime, const EntryT &entry, Trace *trace) {
  return trace ? trace->follow(runtime, entry) : runtime.submit(entry);
}

void StepRunner::submitBatch(Started &started, Trace *trace) {
  std::span<const int64_t> rows = batchOf(started.step, started.rowsDone);
  const EntryT &entry = *findBatchSize(entries, rows.size());
  if ((started.badData = samples.fill(runtime, entry, rows)))
    return;
  started.call = submit(runtime, entry, trace);
  started.firstRow = started.rowsDone;
  started.rowsDone += std::ssize(rows);
  ++batchesSubmitted;
}

StepRunner::Started StepRunner::start(int64_t step, Trace *trace) {
  Started started{.step = step, .earlierBatches = batchesSubmitted};
  submitBatch(started, trace);
  return started;
}

void StepRunner::complete(Started &started, Trace *trace) {
  // A GPU is given each call before the host waits for the one before.
  bool overlaps = runtime.queueDepth() > 1 && !trace;
  while (update && !started.badData && started.call.entry != update) {
    Started before = started;
    if (!overlaps)
      wait(before);
    if (started.rowsDone < batches.sizeOf(started.step))
      submitBatch(started, trace);
    else
      started.call = submit(runtime, *update, trace);
    if (overlaps)
      wait(before);
  }
}

void StepRunner::wait(const Started &started) {
  try {
    runtime.wait(started.call);
  } catch (const IndexError &error) {
    std::span<const int64_t> rows = batchOf(started.step, started.firstRow);
    std::string note =
        "\nnote: this was step " + std::to_string(started.step + 1);
    if (error.row >= 0 && error.row < std::ssize(rows))
      note += ", where row " + std::to_string(error.row) +
              " of the batch is row " + std::to_string(rows[error.row]) +
              " of the data";
    throw Error(error.what() + note);
  }
}

/// The rate that a step would have worked out for itself, had it run.
static float findScheduledRate(Runtime &runtime) {
  double rate = controlOr(runtime, control::learningRate, 0);
  if (!runtime.hasControl(control::schedule))
    return rate;
  double updates = runtime.counter(control::updateCount);
  double warmup = runtime.control(control::warmupUpdates);
  if (updates < warmup)
    return rate * updates / warmup;
  double length = std::max(runtime.control(control::totalUpdates) - warmup, 1.);
  double done = std::min((updates - warmup) / length, 1.);
  switch (
      control::Schedule{static_cast<int>(runtime.control(control::schedule))}) {
  case control::Schedule::Linear:
    return rate * (1 - done);
  case control::Schedule::Cosine:
    return rate * (std::cos(done * std::numbers::pi) + 1) / 2;
  default:
    return rate;
  }
}

StepResult StepRunner::await(const Started &started) {
  StepResult result;
  result.step = started.step + 1;
  result.samples = batches.sizeOf(started.step);
  if ((result.badData = started.badData)) {
    result.loss = result.gradientNorm = NAN;
    result.learningRate = findScheduledRate(runtime);
    result.lossScale = controlOr(runtime, control::lossScale, 1);
    result.skipped = true;
    result.overflow = StepResult::Overflow::Data;
    if (started.rowsDone > 0)
      discardAccumulated();
    return result;
  }
  wait(started);
  result.loss = runtime.scalarOutput(started.call, "loss");
  result.count = runtime.scalarOutput(started.call, "count");
  result.gradientNorm = runtime.scalarOutput(started.call, "grad_norm");
  result.learningRate = runtime.scalarOutput(started.call, "lr");
  result.lossScale = runtime.scalarOutput(started.call, "loss_scale");
  result.skipped = runtime.scalarOutput(started.call, "skipped") != 0;
  return result;
}

bool StepRunner::hasHalted(const Started &started) {
  return !started.badData && canRehearse() &&
         runtime.scalarOutput(started.call, "halted") != 0;
}

void StepRunner::discardAccumulated() {
  runtime.setControl(control::halted, 1);
  runtime.call(*update);
  runtime.setControl(control::halted, 0);
  runtime.releaseViews();
}

void StepRunner::advanceDropout(int64_t calls) {
  batchesSubmitted += calls;
  if (runtime.hasControl(control::randomCounter))
    runtime.setCounter(
        control::randomCounter,
        static_cast<uint64_t>(runtime.counter(control::randomCounter)) + calls);
  runtime.releaseViews();
}

void StepRunner::rewind(const Started &halted) {
  if (update)
    discardAccumulated();
  runtime.setControl(control::halted, 0);
  advanceDropout(halted.earlierBatches - batchesSubmitted);
}

void StepRunner::skip(int64_t step) {
  advanceDropout((batches.sizeOf(step) - 1) / batches.batchSize + 1);
}

StepResult StepRunner::rehearse(int64_t step, float scale, Trace *trace) {
  float ownScale = runtime.control(control::lossScale);
  runtime.setControl(control::lossScale, scale);
  runtime.setControl(control::halted, 1);
  Started started = start(step, trace);
  complete(started, trace);
  StepResult result = await(started);
  runtime.setControl(control::lossScale, ownScale);
  rewind(started);
  return result;
}

} // namespace demi
