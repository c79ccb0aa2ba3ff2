//===- EntryTable.cpp - The entry for each batch --------------------------===//

#include "runtime/session/EntryTable.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/CheckpointFile.h"
#include "runtime/format/Sharding.h"

#include <set>

namespace demi {

using format::EntryKind;
using format::EntryT;
using format::Role;

static RuntimeOptions adapt(RuntimeOptions options) {
  options.checksIndicesFirst = true;
  return options;
}

EntryTable::EntryTable(Program program, const SessionOptions &options,
                       SessionCompiler *compiler)
    : runtime(compiler ? tellConstantsApart(std::move(program))
                       : std::move(program),
              adapt(options.runtime)),
      variant(options.variant), compiler(compiler),
      seed(options.training.seed) {
  for (const auto &entry : runtime.description().entries)
    entries[variant].push_back(entry.get());
  seedDropout(runtime, seed);
  runtime.releaseViews();
}

/// An exporter numbers the tensors that it computes, such as a mask for one
/// length, and they pass for frozen weights. Equal names with other values are
/// such tensors, and belong to their own compilation.
Program EntryTable::tellConstantsApart(Program program) {
  for (const auto &variable : program.description.variables) {
    if (variable->role != Role::Frozen || !variable->buffer ||
        static_cast<uint64_t>(variable->data_offset) > program.data.size())
      continue;
    // The program has yet to be validated.
    const format::BufferT &buffer = *variable->buffer;
    std::span value = std::span(program.data).subspan(variable->data_offset);
    uint64_t hash =
        hashBytes(value.first(std::min(value.size(), byteCount(buffer))),
                  hashBytes(std::as_bytes(std::span(buffer.shape))));
    if (frozenHashes.try_emplace(variable->name, hash).first->second != hash)
      variable->role = Role::Constant;
  }
  return program;
}

void EntryTable::extend(Program program) {
  const auto &all = runtime.description().entries;
  std::set<const EntryT *> old;
  for (const auto &entry : all)
    old.insert(entry.get());
  bool wasSeeded = runtime.hasControl(control::randomCounter);
  runtime.extend(tellConstantsApart(std::move(program)));

  ++extensions;
  for (const auto &entry : all)
    if (!old.contains(entry.get()))
      entries[variant].push_back(entry.get());
  if (!wasSeeded) {
    seedDropout(runtime, seed);
    runtime.releaseViews();
  }
}

EntryTable::Entries EntryTable::select(EntryKind kind) const {
  auto found = entries.find(variant);
  Entries selected = found == entries.end() ? Entries() : found->second;
  std::erase_if(selected, [&](auto *entry) { return entry->kind != kind; });
  return selected;
}

/// A batch for training may be given to predict on. But an array that one entry
/// does without, such as a mask, may matter to the next that is compiled.
std::vector<std::string> EntryTable::findSpareNames(EntryKind kind,
                                                    bool canAskAgain) const {
  if (kind != EntryKind::Predict && kind != EntryKind::Run)
    return {};
  std::vector<std::string> names = {labelsName};
  if (!canAskAgain)
    for (const EntryT *entry : select(EntryKind::Train))
      std::ranges::move(inputNames(*entry), std::back_inserter(names));
  return names;
}

std::optional<Binding> EntryTable::search(EntryKind kind, const Batch &batch,
                                          bool canAskAgain) const {
  std::vector<std::string> spare = findSpareNames(kind, canAskAgain);
  for (const EntryT *entry : select(kind))
    if (std::optional binding = Binding::of(*entry, batch, spare))
      return binding;
  // A whole step is faster, so it is worth compiling where it can be.
  if (kind == EntryKind::Train &&
      (!canAskAgain || !shardedFor(runtime.description()).empty()))
    return search(EntryKind::Accumulate, batch, canAskAgain);
  return std::nullopt;
}

Binding EntryTable::resolve(EntryKind kind, const Batch &batch) {
  checkForm(batch);
  if (std::optional binding = search(kind, batch, canCompile()))
    return *binding;
  if (compiler)
    extend(compiler->compile(kind, batch));
  if (std::optional binding = search(kind, batch, /*canAskAgain=*/false))
    return *binding;

  Entries candidates = select(kind);
  if (candidates.empty() && kind == EntryKind::Train)
    candidates = select(EntryKind::Accumulate);
  if (candidates.empty()) {
    requireEntries(runtime, runtime.options().name, kind);
    throw Error("the program has no entry for the variant " +
                std::to_string(variant));
  }
  // The others were compiled for other batches, and would only mislead.
  if (compiler)
    candidates = {candidates.back()};
  refuseBatch(batch, candidates, findSpareNames(kind, /*canAskAgain=*/false));
}

const Binding &EntryTable::find(EntryKind kind, const Batch &batch) {
  auto append = [&](std::span<const int64_t> numbers) {
    key.append(reinterpret_cast<const char *>(numbers.data()),
               numbers.size_bytes());
  };
  key.clear();
  append({{static_cast<int64_t>(kind), variant}});
  for (const Array &array : batch) {
    append({{std::ssize(array.origin.name), std::ssize(array.shape)}});
    key += array.origin.name;
    append(array.shape);
  }
  if (auto found = bindings.find(key); found != bindings.end())
    return found->second;
  return bindings.emplace(key, resolve(kind, batch)).first->second;
}

Program EntryTable::widen(const std::vector<std::string> &nodes) {
  return compiler->widen(nodes);
}

/// A successor would lack the variables that only other shapes have, and need
/// room for a second state.
bool EntryTable::widenInPlace(const std::vector<std::string> &nodes) {
  Program program = widen(nodes);
  entries.clear();
  bindings.clear();
  if (!program.description.entries.empty())
    extend(std::move(program));
  return true;
}

std::vector<std::string>
EntryTable::selectHalf(const std::vector<std::string> &nodes) {
  return compiler->selectHalf(nodes);
}

Program EntryTable::compileReference(const EntryT &like) {
  return tellConstantsApart(compiler->compileReference(like));
}

} // namespace demi
