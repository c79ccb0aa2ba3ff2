//===- Evaluator.cpp - Loss and accuracy on held-out data -----------------===//

#include "runtime/train/Evaluator.h"

#include "runtime/train/StepRunner.h"

#include <algorithm>

namespace demi {

using format::EntryKind;
using format::EntryT;

Evaluator::Evaluator(Runtime &runtime, const std::string &name, DataFile &data,
                     int64_t batchSize)
    : runtime(runtime),
      samples(data,
              inputNames(
                  *requireEntries(runtime, name, EntryKind::Evaluate).front())),
      batchSize(batchSize) {
  samples.checkValuesFor(*findEntries().front());
}

std::vector<const EntryT *> Evaluator::findEntries() const {
  return samples.selectFrom(runtime.entries(EntryKind::Evaluate));
}

void Evaluator::accumulate(const EntryT &entry, double weight,
                           Evaluation &total) {
  Ticket call = runtime.submit(entry);
  runtime.wait(call);
  // Programs from before fingerprints count the graph's own loss as one term,
  // whatever the size of the batch.
  const format::DescriptionT &program = runtime.description();
  bool isUncounted =
      program.loss.starts_with("output:") && program.fingerprint.empty();
  double count = weight * (isUncounted ? batchSizeOf(entry)
                                       : runtime.scalarOutput(call, "count"));
  total.count += count;
  total.lossSum += count * runtime.scalarOutput(call, "loss");
  if (std::ranges::any_of(entry.outputs, [](const auto &port) {
        return port->name == "correct";
      }))
    total.correct = total.correct.value_or(0) +
                    weight * runtime.scalarOutput(call, "correct");
}

Evaluation Evaluator::evaluate() {
  if (!runtime.hasControl(control::randomCounter))
    return evaluateAll();
  // A model may draw noise in evaluation too, which must not change training.
  int64_t counter = runtime.counter(control::randomCounter);
  runtime.releaseViews();
  Evaluation total = evaluateAll();
  runtime.setCounter(control::randomCounter, counter);
  runtime.releaseViews();
  return total;
}

Evaluation Evaluator::evaluateAll() {
  std::vector<const EntryT *> entries = findEntries();
  const EntryT *fullEntry = findBatchSize(entries, batchSize);
  if (!fullEntry)
    fullEntry = entries.front();
  Evaluation total;
  size_t size = batchSizeOf(*fullEntry);
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < samples.count(); ++row) {
    if (samples.fill(runtime, *fullEntry, {&row, 1})) {
      ++total.leftOut;
      continue;
    }
    rows.push_back(row);
    if (rows.size() == size) {
      samples.fill(runtime, *fullEntry, rows);
      accumulate(*fullEntry, 1, total);
      rows.clear();
    }
  }
  if (rows.empty())
    return total;
  if (const EntryT *entry = findBatchSize(entries, rows.size())) {
    samples.fill(runtime, *entry, rows);
    accumulate(*entry, 1, total);
    return total;
  }

  // In evaluation, samples do not affect each other. So copies of one can fill
  // the batch up, and a batch of nothing else shows what they added.
  double padding = size - rows.size();
  int64_t filler = rows.back();
  rows.resize(size, filler);
  samples.fill(runtime, *fullEntry, rows);
  accumulate(*fullEntry, 1, total);
  rows.assign(size, filler);
  samples.fill(runtime, *fullEntry, rows);
  accumulate(*fullEntry, -padding / size, total);
  return total;
}

} // namespace demi
