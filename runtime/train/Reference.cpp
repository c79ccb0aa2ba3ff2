//===- Reference.cpp - A step taken again in FP32 -------------------------===//

#include "runtime/train/Reference.h"

#include "runtime/train/Weights.h"

#include <fstream>
#include <utility>

namespace demi {

using format::EntryKind;
using format::EntryT;

/// `afterEach` is called after each variable that has been copied.
static void copyValues(Runtime &from, Runtime &to,
                       bool (*isWanted)(format::Role role),
                       const std::function<void()> &afterEach) {
  for (const auto &variable : to.description().variables) {
    if (!isWanted(variable->role))
      continue;
    const format::VariableT *source =
        isWeight(variable->role)
            ? findWeight(from, variable->name)
            : from.findVariable(variable->role, variable->name);
    if (!source || source->buffer->type != variable->buffer->type ||
        source->buffer->shape != variable->buffer->shape)
      continue;
    std::span<const std::byte> value = from.bytes(*source);
    std::ranges::copy(value, to.bytes(*variable).begin());
    to.releaseViews();
    afterEach();
  }
  to.prepare();
}

void copyVariables(Runtime &from, Runtime &to,
                   bool (*isWanted)(format::Role role)) {
  // The host then holds one tensor at a time of a GPU's, or of other ranks'.
  copyValues(from, to, isWanted, [&] { from.releaseViews(); });
}

/// The number after `key` in a file of the kernel's, or at its start.
static std::optional<uint64_t> readNumber(const char *path,
                                          std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// What this process can still take without being killed for it.
static uint64_t findFreeMemory() {
  constexpr uint64_t unlimited = UINT64_MAX / 1024;
  uint64_t free =
      readNumber("/proc/meminfo", "MemAvailable:").value_or(unlimited) * 1024;
  std::optional limit = readNumber("/sys/fs/cgroup/memory.max");
  std::optional used = readNumber("/sys/fs/cgroup/memory.stat", "anon");
  return limit && used ? std::min(free, *limit - std::min(*limit, *used))
                       : free;
}

const EntryT &Reference::prepareFor(const EntryT &entry) {
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(entry.inputs.size());
  for (const auto &port : entry.inputs)
    shapes.push_back(port->buffer->shape);
  if (!twin || !twin->findEntry(EntryKind::Train, shapes)) {
    release();
    Program program = compiler->compileReference(entry);
    RuntimeOptions alone = runtime.options();
    alone.profile = nullptr;
    // The other ranks of this machine want a twin at the same moment.
    int neighbours = alone.ranks ? alone.ranks->place().localSize : 1;
    if (program.description.state_bytes + program.description.scratch_bytes >
        findFreeMemory() / neighbours)
      throw Error("there is no room for the step in fp32");
    if (std::exchange(alone.ranks, nullptr))
      alone.threads = runtime.threads();
    twin.emplace(std::move(program), alone);
  }
  twin->setControl(control::halted, 1);
  return *twin->entries(EntryKind::Train).front();
}

void Reference::follow(int64_t step, Trace &trace) {
  uint64_t counter = runtime.hasControl(control::randomCounter)
                         ? runtime.counter(control::randomCounter)
                         : 0;
  Feed &feed = runner.feed;
  const EntryT *previous = nullptr;
  for (int64_t batch = 0; batch < feed.countBatches(step); ++batch) {
    const EntryT *like = feed.findEntry({step, batch});
    if (!like)
      continue;
    const EntryT &entry = prepareFor(*like);
    // Batches of one shape share a program, whose weights no call changes.
    if (std::exchange(previous, like) != like)
      copyValues(runtime, *twin, isWeight, [] {});
    if (twin->hasControl(control::randomCounter))
      twin->setCounter(control::randomCounter, counter + batch);
    feed.fill(*twin, entry, {step, batch});
    trace.follow(*twin, entry);
  }
}

std::optional<Trace> Reference::trace(int64_t step) {
  if (!compiler)
    return std::nullopt;
  // From here on each rank goes its own way.
  gatherWeights(runtime);
  std::optional<Trace> trace(Trace::Depth::Everything);
  try {
    runner.peers.together([&] { follow(step, *trace); });
    trace->mergeRanges(runner.peers);
  } catch (const Error &) {
    // The run's own trace still tells most of it.
    release();
    trace.reset();
  }
  runtime.releaseViews();
  return trace;
}

} // namespace demi
