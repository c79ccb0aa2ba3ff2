//===- Samples.cpp - Arrays whose first axis counts samples ---------------===//

#include "runtime/train/Samples.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"

#include <algorithm>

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

std::vector<int64_t> batchShape(const Array &array, int64_t size) {
  std::vector<int64_t> shape = array.shape;
  if (!shape.empty())
    shape.front() = size;
  return shape;
}

/// Labels may gain or lose axes of one element, and be flat on either side. Any
/// other difference, such as swapped axes, would pair the wrong elements.
static bool labelsFit(std::vector<int64_t> given, std::vector<int64_t> wanted,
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
               "match"));
  return selected;
}

void Samples::checkValuesFor(const EntryT &entry) const {
  for (size_t i = 0; i < columns.size(); ++i)
    checkValues(*columns[i], *entry.inputs[i]);
}

std::optional<NonFinite> Samples::fill(Runtime &runtime, const EntryT &entry,
                                       std::span<const int64_t> rows) const {
  static constexpr int64_t onlyRow[] = {0};
  for (size_t i = 0; i < columns.size(); ++i) {
    const Array &array = *columns[i];
    format::ElementType type = entry.inputs[i]->buffer->type;
    size_t rowBytes = array.rowElements() * elementBytes(type);
    std::byte *destination = runtime.bytes(*entry.inputs[i]).data();
    std::span<const int64_t> taken = array.shape.empty() ? onlyRow : rows;
    copyRows(array, taken, type, destination);
    if (allFinite({destination, taken.size() * rowBytes}, type))
      continue;
    for (int64_t row : taken) {
      if (!allFinite({destination, rowBytes}, type))
        return NonFinite{&array, row};
      destination += rowBytes;
    }
  }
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
