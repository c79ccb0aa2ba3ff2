//===- Reference.cpp - A step taken again in FP32 -------------------------===//

#include "runtime/train/Reference.h"

#include "runtime/train/Weights.h"

#include <fstream>
#include <utility>

namespace demi {

using format::EntryKind;
using format::EntryT;

void copyVariables(Runtime &from, Runtime &to,
                   bool (*isWanted)(format::Role role)) {
  for (const auto &variable : to.description().variables) {
    const format::VariableT *source =
        isWanted(variable->role)
            ? from.findVariable(variable->role, variable->name)
            : nullptr;
    if (source && source->buffer->type == variable->buffer->type &&
        source->buffer->shape == variable->buffer->shape)
      std::ranges::copy(from.bytes(*source), to.bytes(*variable).begin());
  }
  from.releaseViews();
  to.releaseViews();
  to.prepare();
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
    if (program.description.state_bytes + program.description.scratch_bytes >
        findFreeMemory())
      throw Error("there is no room for the step in fp32");
    twin.emplace(std::move(program), runtime.options());
  }
  twin->setControl(control::halted, 1);
  return *twin->entries(EntryKind::Train).front();
}

std::optional<Trace> Reference::trace(int64_t step) {
  if (!compiler)
    return std::nullopt;
  Trace trace(Trace::Depth::Everything);
  uint64_t counter = runtime.hasControl(control::randomCounter)
                         ? runtime.counter(control::randomCounter)
                         : 0;
  const EntryT *previous = nullptr;
  auto follow = [&](const EntryT &like, std::span<const int64_t> rows) {
    const EntryT &entry = prepareFor(like);
    // Batches of one shape share a program, whose weights no call changes.
    if (std::exchange(previous, &like) != &like)
      copyVariables(runtime, *twin, isWeight);
    if (twin->hasControl(control::randomCounter))
      twin->setCounter(control::randomCounter, counter++);
    runner.data().fill(*twin, entry, rows);
    trace.follow(*twin, entry);
  };
  try {
    runner.forEachBatch(step, follow);
  } catch (const Error &) {
    // The run's own trace still tells most of it.
    release();
    return std::nullopt;
  }
  return trace;
}

} // namespace demi
