//===- Evaluator.cpp - Loss and accuracy on held-out data -----------------===//

#include "runtime/train/Evaluator.h"

#include "runtime/train/DataFeed.h"

#include <algorithm>

namespace demi {

using format::EntryKind;
using format::EntryT;

Evaluator::Evaluator(Runtime &runtime, const std::string &name, DataFile &data,
                     int64_t batchSize)
    : runtime(runtime), peers(runtime.options().ranks),
      samples(data,
              inputNames(
                  *requireEntries(runtime, name, EntryKind::Evaluate).front())),
      batchSize(batchSize) {
  samples.requireSameOn(peers);
  samples.checkValuesFor(*findEntries().front());
}

std::vector<const EntryT *> Evaluator::findEntries() const {
  return samples.selectFrom(runtime.entries(EntryKind::Evaluate));
}

void addEvaluation(Runtime &runtime, const EntryT &entry, double weight,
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
  if (peers.size() == 1)
    return evaluateQuietly();
  adoptFirstStatistics();
  Evaluation total;
  for (const Evaluation &part : peers.gather(evaluateQuietly())) {
    total.lossSum += part.lossSum;
    total.count += part.count;
    total.leftOut += part.leftOut;
    if (part.correct)
      total.correct = total.correct.value_or(0) + *part.correct;
  }
  return total;
}

void Evaluator::adoptFirstStatistics() {
  bool hasAny = false;
  for (const auto &variable : runtime.description().variables) {
    if (variable->role != format::Role::Statistic)
      continue;
    peers.copyFromFirst(runtime.bytes(*variable));
    hasAny = true;
  }
  runtime.releaseViews();
  if (hasAny)
    runtime.prepare();
}

void keepingDropout(Runtime &runtime, const std::function<void()> &action) {
  if (!runtime.hasControl(control::randomCounter))
    return action();
  int64_t counter = runtime.counter(control::randomCounter);
  runtime.releaseViews();
  std::exception_ptr failure;
  try {
    action();
  } catch (const IndexError &) {
    failure = std::current_exception();
  }
  runtime.setCounter(control::randomCounter, counter);
  runtime.releaseViews();
  if (failure)
    std::rethrow_exception(failure);
}

Evaluation Evaluator::evaluateQuietly() {
  Evaluation total;
  keepingDropout(runtime, [&] { total = evaluateAll(); });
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
    // The ranks take whole batches in turn.
    if (row / size % peers.size() != static_cast<size_t>(peers.rank()))
      continue;
    if (samples.fill(runtime, *fullEntry, {&row, 1})) {
      ++total.leftOut;
      continue;
    }
    rows.push_back(row);
    if (rows.size() == size) {
      samples.fill(runtime, *fullEntry, rows);
      addEvaluation(runtime, *fullEntry, 1, total);
      rows.clear();
    }
  }
  if (rows.empty())
    return total;
  if (const EntryT *entry = findBatchSize(entries, rows.size())) {
    samples.fill(runtime, *entry, rows);
    addEvaluation(runtime, *entry, 1, total);
    return total;
  }

  // In evaluation, samples do not affect each other. So copies of one can fill
  // the batch up, and a batch of nothing else shows what they added.
  double padding = size - rows.size();
  int64_t filler = rows.back();
  rows.resize(size, filler);
  samples.fill(runtime, *fullEntry, rows);
  addEvaluation(runtime, *fullEntry, 1, total);
  rows.assign(size, filler);
  samples.fill(runtime, *fullEntry, rows);
  addEvaluation(runtime, *fullEntry, -padding / size, total);
  return total;
}

} // namespace demi
