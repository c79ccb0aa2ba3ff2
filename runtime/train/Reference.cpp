//===- Reference.cpp - A step taken again in FP32 -------------------------===//

#include "runtime/train/Reference.h"

#include "runtime/train/Weights.h"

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

const EntryT &Reference::prepareFor(const EntryT &entry) {
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(entry.inputs.size());
  for (const auto &port : entry.inputs)
    shapes.push_back(port->buffer->shape);
  if (!twin || !twin->findEntry(EntryKind::Train, shapes)) {
    release();
    twin.emplace(compiler->compileReference(entry), runtime.options());
  }
  copyVariables(runtime, *twin, isWeight);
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
  try {
    runner.forEachBatch(step,
                        [&](const EntryT &like, std::span<const int64_t> rows) {
                          const EntryT &entry = prepareFor(like);
                          if (twin->hasControl(control::randomCounter))
                            twin->setCounter(control::randomCounter, counter++);
                          runner.data().fill(*twin, entry, rows);
                          trace.follow(*twin, entry);
                        });
  } catch (const Error &) {
    // The run's own trace still tells most of it.
    release();
    return std::nullopt;
  }
  return trace;
}

} // namespace demi
