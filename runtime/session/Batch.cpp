//===- Batch.cpp - The caller's arrays, as an entry's inputs --------------===//

#include "runtime/session/Batch.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "runtime/train/Samples.h"

#include <algorithm>

namespace demi {

using format::EntryT;
using Names = std::vector<std::string>;

static Batch::const_iterator findArray(const Batch &batch,
                                       const std::string &name) {
  return std::ranges::find_if(
      batch, [&](const Array &array) { return array.origin.name == name; });
}

static Names namesOf(const Batch &batch) {
  Names names;
  for (const Array &array : batch)
    names.push_back(array.origin.name);
  return names;
}

static Names without(Names names, const Names &others) {
  std::erase_if(names, [&](const std::string &name) {
    return std::ranges::count(others, name) > 0;
  });
  return names;
}

static bool fits(const Array &array, const EntryT &entry, size_t input) {
  const std::vector<int64_t> &wanted = entry.inputs[input]->buffer->shape;
  if (array.shape == wanted)
    return true;
  // Nothing else tells that the first axis of these labels counts the samples.
  int64_t size = batchSizeOf(entry);
  return array.origin.name == labelsName &&
         (array.rows() == size || array.rowElements() == 1) &&
         labelsFit(array.shape, wanted, size);
}

std::optional<Binding> Binding::of(const EntryT &entry, const Batch &batch,
                                   const Names &spare) {
  Binding binding{&entry, {}};
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    auto array = findArray(batch, entry.inputs[i]->name);
    if (array == batch.end() || !fits(*array, entry, i))
      return std::nullopt;
    binding.places.push_back(array - batch.begin());
  }
  if (!without(without(namesOf(batch), inputNames(entry)), spare).empty())
    return std::nullopt;
  return binding;
}

void Binding::check(const Batch &batch) const {
  for (size_t i = 0; i < places.size(); ++i) {
    batch[places[i]].checkSize();
    checkValues(batch[places[i]], *entry->inputs[i]);
  }
}

void Binding::stage(Runtime &runtime, const Batch &batch) const {
  for (size_t i = 0; i < places.size(); ++i)
    copyArray(batch[places[i]], entry->inputs[i]->buffer->type,
              runtime.stagedInput(*entry, i).data());
}

void checkForm(const Batch &batch) {
  for (const Array &array : batch) {
    if (&*findArray(batch, array.origin.name) != &array)
      array.origin.refuse("is given twice");
    array.checkSize();
    if (elementCount(array.shape) == 0)
      array.origin.refuse("is empty: it has the shape " +
                          formatShape(array.shape));
  }
}

[[noreturn]] static void refuseNames(const Names &given, const Names &wanted,
                                     const Names &spare) {
  Names missing = without(wanted, given);
  Names wrong =
      missing.empty() ? without(without(given, wanted), spare) : missing;
  bool isOne = wrong.size() == 1;
  throw Error((isOne ? "array " : "arrays ") + formatNames(wrong) +
              (isOne ? " is " : " are ") +
              (missing.empty() ? "not among the model's inputs" : "missing") +
              "\nnote: the batch holds " +
              (given.empty() ? "nothing" : formatNames(given)) +
              "; the model wants " +
              (wanted.empty() ? "nothing" : formatNames(wanted)));
}

void refuseBatch(const Batch &batch, std::vector<const EntryT *> entries,
                 const Names &spare) {
  Names given = namesOf(batch), wanted = inputNames(*entries.back());
  for (const EntryT *entry : entries)
    if (Names own = inputNames(*entry);
        without(own, given).empty() &&
        without(without(given, own), spare).empty())
      wanted = own;
  if (!without(wanted, given).empty() ||
      !without(without(given, wanted), spare).empty())
    refuseNames(given, wanted, spare);

  // Narrowing them down input by input finds the first array that none takes.
  std::erase_if(entries, [&](const EntryT *entry) {
    return inputNames(*entry) != wanted;
  });
  for (size_t i = 0;; ++i) {
    const Array &array = *findArray(batch, wanted.at(i));
    std::string shapes;
    std::erase_if(entries, [&](const EntryT *entry) {
      std::string shape = formatShape(entry->inputs[i]->buffer->shape);
      if (shapes.find(shape) == shapes.npos)
        shapes += (shapes.empty() ? "" : " or ") + shape;
      return !fits(array, *entry, i);
    });
    if (entries.empty())
      array.origin.refuse(
          "has the shape " + formatShape(array.shape) +
          ", but the program takes " + shapes +
          (wanted[i] == labelsName
               ? "\nnote: that shape follows from the other arrays, and from "
                 "the --loss and the --class-axis that the program was "
                 "compiled with"
               : "\nnote: compile a variant for this shape with --dim"));
  }
}

} // namespace demi
