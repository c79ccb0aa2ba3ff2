//===- StepRunner.cpp - The calls that make up a step ---------------------===//

#include "runtime/train/StepRunner.h"

#include "runtime/core/Profiler.h"
#include "runtime/train/DataFeed.h"
#include "runtime/train/Trace.h"

#include <numbers>
#include <utility>

namespace demi {

using format::EntryKind;
using format::EntryT;

float controlOr(Runtime &runtime, std::string_view name, float absent) {
  return runtime.hasControl(name) ? runtime.control(name) : absent;
}

const EntryT &StepRunner::findUpdate() {
  if (!update)
    update =
        requireEntries(runtime, runtime.options().name, EntryKind::Update)[0];
  return *update;
}

void StepRunner::load() {
  update = nullptr;
  exchanges.clear();
  std::vector<const EntryT *> plain = runtime.entries(EntryKind::Accumulate);
  plain.push_back(nullptr);
  for (const EntryT *exchange : runtime.entries(EntryKind::Exchange))
    exchanges.emplace(plain[exchanges.size()], exchange);

  for (const EntryT *entry : feed.load(runtime)) {
    if (exchanges.empty() || feed.countBatches(0) > 1)
      runtime.warmUp(*entry);
    if (!exchanges.empty())
      runtime.warmUp(*exchanges.at(entry));
    if (entry->kind == EntryKind::Accumulate)
      runtime.warmUp(findUpdate());
  }
}

static Ticket submit(Runtime &runtime, const EntryT &entry, Trace *trace) {
  return trace ? trace->follow(runtime, entry) : runtime.submit(entry);
}

void StepRunner::submitBatch(Started &started, Trace *trace) {
  BatchIndex index{started.step, started.batchesDone};
  const EntryT *own = feed.findEntry(index), *entry = own;
  if (!exchanges.empty() && index.batch + 1 == feed.countBatches(index.step))
    entry = exchanges.at(own);
  {
    HostWork work(runtime.options().profile, "assemble a batch");
    started.badData =
        feed.agreeOn(own ? feed.fill(runtime, *entry, index) : std::nullopt);
  }
  if (started.badData)
    return;
  // All ranks count alike, so that rank 0's checkpoint restores each one's.
  if (!own)
    advanceDropout(1);
  hasAccumulated = !own || own->kind == EntryKind::Accumulate;
  ++started.batchesDone;
  if (entry)
    started.call = submit(runtime, *entry, trace);
  // A call that `submit` refuses draws nothing.
  if (own)
    ++batchesSubmitted;
}

StepRunner::Started StepRunner::start(int64_t step, Trace *trace) {
  Started started = mark(step);
  submitBatch(started, trace);
  return started;
}

void StepRunner::complete(Started &started, Trace *trace) {
  // A GPU is given each call before the host waits for the one before.
  bool overlaps =
      runtime.queueDepth() > 1 && !trace && !feed.idlesRank(started.step);
  while (hasAccumulated && !started.badData) {
    Started before = started;
    if (!overlaps)
      wait(before);
    if (started.batchesDone < feed.countBatches(started.step)) {
      submitBatch(started, trace);
    } else {
      // Another rank's fault would pass for this one's in a trace of the sums.
      started.call =
          submit(runtime, findUpdate(), exchanges.empty() ? trace : nullptr);
      hasAccumulated = false;
    }
    if (overlaps)
      wait(before);
  }
}

void StepRunner::wait(const Started &started) {
  try {
    if (started.call.entry)
      runtime.wait(started.call);
  } catch (const IndexError &error) {
    std::string note =
        "\nnote: this was step " + std::to_string(started.step + 1);
    if (std::optional row =
            feed.locateRow({started.step, started.batchesDone - 1}, error.row))
      note += ", where row " + std::to_string(error.row) +
              " of the batch is row " + std::to_string(*row) + " of the data";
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
  result.samples = feed.countSamples(started.step);
  result.ranks = peers.size();
  result.localSamples = feed.countLocalSamples(started.step);
  if ((result.badData = started.badData)) {
    result.loss = result.gradientNorm = NAN;
    result.learningRate = findScheduledRate(runtime);
    result.lossScale = controlOr(runtime, control::lossScale, 1);
    result.skipped = true;
    result.overflow = StepResult::Overflow::Data;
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
  if (!std::exchange(hasAccumulated, false))
    return;
  runtime.setControl(control::halted, 1);
  runtime.call(findUpdate());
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
  discardAccumulated();
  if (canRehearse())
    runtime.setControl(control::halted, 0);
  advanceDropout(halted.earlierBatches - batchesSubmitted);
}

void StepRunner::skip(int64_t step) { advanceDropout(feed.countBatches(step)); }

StepResult StepRunner::rehearse(int64_t step, float scale, Trace *trace) {
  float ownScale = runtime.control(control::lossScale);
  runtime.setControl(control::lossScale, scale);
  runtime.setControl(control::halted, 1);
  Started started = mark(step);
  StepResult result;
  try {
    submitBatch(started, trace);
    complete(started, trace);
    result = await(started);
  } catch (...) {
    // The rest is for `rewind` to undo, if the run goes on.
    runtime.setControl(control::lossScale, ownScale);
    throw;
  }
  runtime.setControl(control::lossScale, ownScale);
  rewind(started);
  if (trace)
    trace->mergeRanges(peers);
  return result;
}

} // namespace demi
