//===- Samples.cpp - Arrays whose first axis counts samples ---------------===//

#include "runtime/train/Samples.h"

#include "runtime/core/HostThreads.h"
#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "runtime/train/Contents.h"

#include <algorithm>
#include <future>
#include <mutex>

namespace demi {

using format::EntryT;

Samples::Samples(DataFile &data, const std::vector<std::string> &names)
    : columns(data.require(names)) {
  for (const Array *array : columns) {
    if (array->shape.empty())
      continue;
    if (array->rows() == 0)
      array->origin.refuse("is empty: it has no samples");
    if (!leader)
      leader = array;
    if (array->rows() != count())
      array->origin.refuse(
          "has " + std::to_string(array->rows()) + " samples, but array " +
          quoted(leader->origin.name) + " has " + std::to_string(count()) +
          "\nnote: the first axis of every array counts the samples");
  }
  if (!leader)
    throw Error(escaped(data.path().string()) +
                ": no input has a first axis to count samples along");
}

void Samples::requireFullBatch(int64_t batchSize) const {
  if (count() < batchSize)
    leader->origin.refuse("has " + std::to_string(count()) +
                          " samples, so --drop-last leaves no batch of " +
                          std::to_string(batchSize) +
                          "\nnote: choose a smaller --batch-size");
}

void Samples::requireSameOn(const Peers &peers) const {
  Peers::Facts facts;
  for (const Array *array : columns)
    facts.emplace_back("the shape of array " + quoted(array->origin.name),
                       formatShape(array->shape));
  peers.requireSame(facts);
}

std::vector<int64_t> batchShape(const Array &array, int64_t size) {
  std::vector<int64_t> shape = array.shape;
  if (!shape.empty())
    shape.front() = size;
  return shape;
}

bool labelsFit(std::vector<int64_t> given, std::vector<int64_t> wanted,
               int64_t batchSize) {
  if (given.empty() || elementCount(given) != elementCount(wanted))
    return false;
  bool wantsFlat = wanted.size() <= 2 || wanted.front() != batchSize;
  bool isFlat = given.size() <= 2;
  std::erase(given, 1);
  std::erase(wanted, 1);
  return wantsFlat || isFlat || given == wanted;
}

std::optional<size_t> Samples::findMisfit(const EntryT &entry) const {
  int64_t size = batchSizeOf(entry);
  for (size_t i = 0; i < columns.size(); ++i) {
    const format::PortT &port = *entry.inputs[i];
    Array batch = *columns[i];
    batch.shape = batchShape(batch, size);
    batch.checkedByteCount();
    if (batch.shape != port.buffer->shape &&
        !(port.name == labelsName &&
          labelsFit(batch.shape, port.buffer->shape, size)))
      return i;
  }
  return std::nullopt;
}

std::vector<const EntryT *>
Samples::selectFrom(const std::vector<const EntryT *> &entries) const {
  std::vector<const EntryT *> selected;
  // The entry that suits the most arrays shows best which one is at fault.
  const EntryT *nearest = entries.front();
  size_t misfit = 0;
  for (const EntryT *entry : entries) {
    std::optional<size_t> index;
    if (inputNames(*entry) != inputNames(*entries.front()))
      continue;
    if (index = findMisfit(*entry); !index)
      selected.push_back(entry);
    else if (*index > misfit)
      std::tie(nearest, misfit) = std::pair(entry, *index);
  }
  if (selected.empty())
    columns[misfit]->origin.refuse(
        "has the shape " + formatShape(columns[misfit]->shape) +
        ", but a batch of " + std::to_string(batchSizeOf(*nearest)) +
        " must have the shape " +
        formatShape(nearest->inputs[misfit]->buffer->shape) +
        (columns[misfit]->origin.name == labelsName
             ? "\nnote: that shape follows from the --loss and the "
               "--class-axis "
               "that the program was compiled with"
             : "\nnote: the first axis counts the samples, and the others must "
               "match. Compile a variant with --dim, or give 'demi train' the "
               "model as --source"));
  return selected;
}

void Samples::checkValuesFor(const EntryT &entry) const {
  for (size_t i = 0; i < columns.size(); ++i)
    checkValues(*columns[i], *entry.inputs[i]);
}

static bool isSound(std::span<const std::byte> elements,
                    const format::PortT &port) {
  format::ElementType type = port.buffer->type;
  return allFinite(elements, type) ||
         (port.is_mask && !Contents::of(elements, type).isBroken());
}

/// Copies the rows, and returns the first that holds inf or NaN.
static std::optional<int64_t> copyFinite(const Array &array,
                                         std::span<const int64_t> rows,
                                         const format::PortT &port,
                                         std::span<std::byte> destination) {
  // Each piece is checked while it is still in the cache.
  constexpr size_t pieceBytes = 1 << 16;
  size_t rowBytes = destination.size() / rows.size();
  size_t pieceRows = pieceBytes / (rowBytes + 1) + 1;
  for (size_t first = 0; first < rows.size(); first += pieceRows) {
    size_t count = std::min(pieceRows, rows.size() - first);
    std::span piece = destination.subspan(first * rowBytes, count * rowBytes);
    copyRows(array, rows.subspan(first, count), port.buffer->type,
             piece.data());
    if (isSound(piece, port))
      continue;
    for (size_t i = 0; i < count; ++i)
      if (!isSound(piece.subspan(i * rowBytes, rowBytes), port))
        return rows[first + i];
  }
  return std::nullopt;
}

/// As above, on as many new threads as the batch is worth starting.
static std::optional<int64_t> copyFinite(const Array &array,
                                         std::span<const int64_t> rows,
                                         const format::PortT &port,
                                         std::span<std::byte> destination,
                                         size_t threads) {
  constexpr size_t leastSharedBytes = 4 << 20;
  if (threads < 2 || rows.size() < 2 || destination.size() < leastSharedBytes)
    return copyFinite(array, rows, port, destination);
  size_t split = std::max<size_t>(rows.size() * (threads / 2) / threads, 1);
  size_t splitBytes = destination.size() / rows.size() * split;
  std::future<std::optional<int64_t>> rest = std::async([=, &array, &port] {
    return copyFinite(array, rows.subspan(split), port,
                      destination.subspan(splitBytes), threads - threads / 2);
  });
  std::optional<int64_t> first =
      copyFinite(array, rows.first(split), port, destination.first(splitBytes),
                 threads / 2);
  std::optional<int64_t> second = rest.get();
  return first ? first : second;
}

/// As above, on the threads of a CPU program.
static std::optional<int64_t> copyFiniteOnTeam(const Array &array,
                                               std::span<const int64_t> rows,
                                               const format::PortT &port,
                                               std::span<std::byte> destination,
                                               int threads) {
  size_t rowBytes = destination.size() / rows.size();
  std::mutex mutex;
  std::optional<int64_t> fault;
  int64_t faultyShare = INT64_MAX;
  auto copyShare = [&](int64_t begin, int64_t end) {
    std::optional row = copyFinite(
        array, rows.subspan(begin, end - begin), port,
        destination.subspan(begin * rowBytes, (end - begin) * rowBytes));
    if (!row)
      return;
    std::scoped_lock lock(mutex);
    if (begin < faultyShare)
      std::tie(faultyShare, fault) = std::pair(begin, row);
  };
  // A `std::function` of a reference allocates nothing.
  shareAmongCpuTeam(threads, std::ssize(rows), rowBytes, std::ref(copyShare));
  return fault;
}

std::optional<NonFinite> stageRows(Runtime &runtime, const EntryT &entry,
                                   size_t input, const Array &array,
                                   std::span<const int64_t> rows) {
  const format::PortT &port = *entry.inputs[input];
  std::span destination = runtime.stagedInput(entry, input)
                              .first(rows.size() * array.rowElements() *
                                     elementBytes(port.buffer->type));
  int threads = runtime.threads();
  if (std::optional row =
          runtime.queueDepth() > 1
              ? copyFinite(array, rows, port, destination, threads)
              : copyFiniteOnTeam(array, rows, port, destination, threads))
    return NonFinite{&array, *row};
  return std::nullopt;
}

std::optional<NonFinite> Samples::fill(Runtime &runtime, const EntryT &entry,
                                       std::span<const int64_t> rows) const {
  static constexpr int64_t onlyRow[] = {0};
  for (size_t i = 0; i < columns.size(); ++i)
    if (std::optional fault =
            stageRows(runtime, entry, i, *columns[i],
                      columns[i]->shape.empty() ? onlyRow : rows))
      return fault;
  return std::nullopt;
}

std::vector<std::string> inputNames(const EntryT &entry) {
  std::vector<std::string> names;
  for (const auto &port : entry.inputs)
    names.push_back(port->name);
  return names;
}

int64_t batchSizeOf(const EntryT &entry) {
  for (const auto &port : entry.inputs)
    if (!port->buffer->shape.empty())
      return std::max<int64_t>(port->buffer->shape.front(), 1);
  return 1;
}

const EntryT *findBatchSize(const std::vector<const EntryT *> &entries,
                            int64_t size) {
  auto found = std::ranges::find_if(entries, [&](const EntryT *entry) {
    return batchSizeOf(*entry) == size;
  });
  return found == entries.end() ? nullptr : *found;
}

} // namespace demi
