//===- Runtime.cpp - A loaded program and its state -----------------------===//

#include "runtime/Runtime.h"

#include "runtime/core/Backend.h"
#include "runtime/core/Extension.h"
#include "runtime/core/Gpus.h"
#include "runtime/core/HalfCopies.h"
#include "runtime/core/Shards.h"
#include "runtime/core/SplitEntry.h"
#include "runtime/format/Ranks.h"
#include "runtime/format/Text.h"
#include "runtime/format/Validation.h"
#include "runtime/ranks/Agreement.h"

#ifdef DEMI_HAS_CPU_BACKEND
#include "runtime/cpu/CpuBackend.h"
#endif
#ifdef DEMI_HAS_CUDA_BACKEND
#include "runtime/cuda/CudaBackend.h"
#endif

#include <algorithm>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

using namespace demi::format;

namespace demi {

IndexError::IndexError(const std::string &program, std::string node,
                       int64_t row, int64_t extent)
    : Error(escaped(program) + ": node " + quoted(node) +
            " met an index out of range in row " + std::to_string(row) +
            " of its indices: its axis has " + std::to_string(extent) +
            " elements"),
      node(std::move(node)), row(row), extent(extent) {}

[[noreturn]] static void refuseTarget(const std::string &target) {
  throw Error("the program is for the target " + quoted(target) +
              ", which this build of the runtime cannot run" +
              (target == "cuda" ? "\nnote: build demi where the headers of the "
                                  "CUDA 13 toolkit are installed"
                                : ""));
}

std::string findGpuTarget(int device) {
#ifdef DEMI_HAS_CUDA_BACKEND
  return "cuda:sm_" + std::to_string(cuda::findArchitecture(device));
#else
  refuseTarget("cuda");
#endif
}

static std::unique_ptr<Backend> createBackend(const Program &program,
                                              const RuntimeOptions &options) {
#ifdef DEMI_HAS_CPU_BACKEND
  if (program.description.target == "cpu")
    return cpu::createBackend(program, options);
#endif
#ifdef DEMI_HAS_CUDA_BACKEND
  if (program.description.target == "cuda")
    return cuda::createBackend(program, options);
#endif
  refuseTarget(program.description.target);
}

/// Gives the whole pages within `bytes` back to the system.
static void discard(std::span<std::byte> bytes) {
  size_t page = getpagesize(), size = bytes.size();
  void *first = bytes.data();
  if (std::align(page, page, first, size))
    madvise(first, size - size % page, MADV_DONTNEED);
}

/// Copies `source` and discards it, so that little is ever in memory twice.
static void drain(std::span<std::byte> source, std::byte *destination) {
  constexpr size_t pieceBytes = 4 << 20;
  while (!source.empty()) {
    std::span piece = source.first(std::min(source.size(), pieceBytes));
    destination = std::ranges::copy(piece, destination).out;
    discard(piece);
    source = source.subspan(piece.size());
  }
}

struct Runtime::Impl {
  [[noreturn]] void fail(const std::string &problem) const {
    throw Error(escaped(options.name) + ": " + problem);
  }

  /// Calls into the back end, whose errors lack the program's name.
  template <typename Action>
  auto named(const Action &action) const {
    try {
      return action();
    } catch (const Error &error) {
      fail(error.what());
    }
  }

  /// Checks a program, and adapts it to this rank.
  void bind(Program &program) const {
    validate(program, options.name);
    Peers peers(options.ranks);
    named([&] {
      bindToRank(program.description, peers.rank(), peers.size(),
                 /*keepsCollectives=*/isNcclForced());
    });
    validate(program, options.name, /*isBound=*/true);
  }

  /// Takes note of the description's variables and entries, and gives the
  /// variables from `firstNew` on their values, which uses `data` up.
  void adopt(size_t firstNew, std::span<std::byte> data);

  /// A call must see what was written to sharded variables, and half copies
  /// that are current.
  void startCall(const EntryT &entry) {
    named([&] { shards->releaseViews(); });
    if (const EntryT *refresh = halfCopies.findRefresh(entry)) {
      executables.try_emplace(refresh);
      Executable &derivation = executable(*refresh);
      named([&] { derivation.run(); });
      halfCopies.noteCall(*refresh);
    }
  }

  /// Submits the call, unless the launches that check its indices find a fault.
  void submitChecked(int slot, const EntryT &entry);

  Executable &executable(const EntryT &entry) {
    auto found = executables.find(&entry);
    if (found == executables.end())
      fail("the entry belongs to another program");
    if (!found->second)
      found->second = named([&] { return backend->instantiate(entry); });
    return *found->second;
  }

  std::byte *address(const BufferT &buffer) {
    return named([&] { return backend->address(buffer); });
  }

  const BufferT &scalarOutput(const EntryT &entry,
                              std::string_view portName) const {
    for (const auto &port : entry.outputs)
      if (port->name == portName && port->buffer->type == ElementType::F32 &&
          elementCount(port->buffer->shape) == 1)
        return *port->buffer;
    fail("the entry has no scalar output " + quoted(portName));
  }

  template <typename Read>
  void checkIndices(const EntryT &entry, const Read &read) const {
    for (const auto &check : entry.index_checks)
      if (float flag = read(*check->buffer); flag != 0)
        throw IndexError(options.name, check->node,
                         static_cast<int64_t>(flag) - 1, check->extent);
  }

  int slotOf(int64_t ticket) const { return ticket % backend->queueDepth(); }

  /// Returns the call's slot.
  int await(Ticket ticket) {
    if (!ticket.entry || ticket.number >= submitted ||
        ticket.number + backend->queueDepth() < submitted)
      fail("the ticket is not that of a recent call");
    named([&] { backend->wait(slotOf(ticket.number)); });
    return slotOf(ticket.number);
  }

  template <typename T>
  T &scalar(const BufferT &buffer) {
    return *reinterpret_cast<T *>(address(buffer));
  }

  const BufferT &control(std::string_view controlName, ElementType type) const {
    auto found = variables.find({Role::Control, controlName});
    if (found == variables.end() || found->second->buffer->type != type)
      fail(std::string("the program has no ") + EnumNameElementType(type) +
           " control " + quoted(controlName));
    return *found->second->buffer;
  }

  RuntimeOptions options;
  DescriptionT description;
  std::map<std::pair<Role, std::string_view>, const VariableT *> variables;
  /// These hold entries of their own, which must outlive the back end.
  HalfCopies halfCopies;
  std::map<const EntryT *, SplitEntry> splits;
  std::unique_ptr<Backend> backend;
  std::optional<Shards> shards;
  /// Null for an entry that has not been used.
  std::map<const EntryT *, std::unique_ptr<Executable>> executables;
  int64_t submitted = 0;
  size_t extensions = 0;
};

void Runtime::Impl::adopt(size_t firstNew, std::span<std::byte> data) {
  variables.clear();
  for (const auto &variable : description.variables)
    variables[{variable->role, variable->name}] = variable.get();
  for (const auto &entry : description.entries)
    executables.try_emplace(entry.get());
  shards.emplace(description, *backend, options.ranks.get());

  std::multimap<size_t, const VariableT *> byOffset;
  for (const auto &variable :
       std::span(description.variables).subspan(firstNew))
    if (variable->data_offset >= 0)
      byOffset.emplace(variable->data_offset, variable.get());
  while (!byOffset.empty()) {
    const VariableT &variable = *byOffset.extract(byOffset.begin()).mapped();
    size_t offset = variable.data_offset;
    std::span value = data.subspan(offset, byteCount(*variable.buffer));
    bool isShared =
        !byOffset.empty() && byOffset.begin()->first < offset + value.size();
    if (!variable.holder.empty())
      named([&] { shards->store(variable, value); });
    else if (isShared)
      std::ranges::copy(value, address(*variable.buffer));
    else
      drain(value, address(*variable.buffer));
  }
}

void Runtime::Impl::submitChecked(int slot, const EntryT &entry) {
  auto [split, isNew] = splits.try_emplace(&entry, entry);
  const EntryT &head = split->second.head, &tail = split->second.tail;
  if (isNew) {
    executables.try_emplace(&head);
    executables.try_emplace(&tail);
  }
  Executable &first = executable(head), &second = executable(tail);
  named([&] {
    backend->submit(slot, head, first);
    backend->wait(slot);
  });
  checkIndices(
      head, [&](const BufferT &flag) { return backend->scalar(slot, flag); });
  named([&] { backend->submit(slot, tail, second); });
}

Runtime::Runtime(Program program, const RuntimeOptions &options)
    : impl(std::make_unique<Impl>()) {
  impl->options = options;
  impl->bind(program);
  impl->backend = impl->named([&] { return createBackend(program, options); });
  impl->description = std::move(program.description);
  impl->adopt(0, program.data);
  releaseViews();
  prepare();
}

void Runtime::extend(Program program) {
  impl->bind(program);
  DescriptionT &description = impl->description;
  Extension extension = impl->named([&] {
    return Extension(std::move(program), description, impl->extensions + 1,
                     [&](const VariableT &constant) {
                       return std::span(
                           impl->backend->address(*constant.buffer),
                           byteCount(*constant.buffer));
                     });
  });
  releaseViews();
  if (!impl->backend->keepsExecutables(extension.program.description))
    for (auto &[entry, executable] : impl->executables)
      executable.reset();
  impl->named(
      [&] { impl->backend->extend(extension.program, extension.stateBegin); });

  ++impl->extensions;
  size_t firstNew = description.variables.size();
  extension.mergeInto(description);
  impl->halfCopies.survey(description, extension.stateBegin);
  impl->adopt(firstNew, extension.program.data);
  releaseViews();
}

Runtime::Runtime(Runtime &&) noexcept = default;
Runtime &Runtime::operator=(Runtime &&) noexcept = default;
Runtime::~Runtime() = default;

const DescriptionT &Runtime::description() const { return impl->description; }

const RuntimeOptions &Runtime::options() const { return impl->options; }

int Runtime::threads() const { return impl->backend->threads(); }

std::optional<DeviceUse> Runtime::deviceUse() const {
  return impl->backend->deviceUse();
}

std::vector<const EntryT *> Runtime::entries(EntryKind kind) const {
  std::vector<const EntryT *> result;
  for (const auto &entry : impl->description.entries)
    if (entry->kind == kind)
      result.push_back(entry.get());
  return result;
}

const EntryT *
Runtime::findEntry(EntryKind kind,
                   const std::vector<std::vector<int64_t>> &inputShapes) const {
  auto hasShape = [](const auto &shape, const auto &port) {
    return port->buffer->shape == shape;
  };
  for (const auto &entry : impl->description.entries)
    if (entry->kind == kind && entry->inputs.size() >= inputShapes.size() &&
        std::equal(inputShapes.begin(), inputShapes.end(),
                   entry->inputs.begin(), hasShape))
      return entry.get();
  return nullptr;
}

const VariableT *Runtime::findVariable(Role role, std::string_view name) const {
  auto found = impl->variables.find({role, name});
  return found == impl->variables.end() ? nullptr : found->second;
}

std::span<std::byte> Runtime::bytes(const BufferT &buffer) {
  return {impl->address(buffer), byteCount(buffer)};
}

std::span<std::byte> Runtime::bytes(const VariableT &variable) {
  if (variable.holder.empty())
    return bytes(*variable.buffer);
  return impl->named([&] { return impl->shards->view(variable); });
}

void Runtime::releaseViews() {
  impl->named([&] {
    impl->shards->releaseViews();
    impl->backend->releaseViews();
  });
}

float Runtime::scalarOutput(const EntryT &entry, std::string_view name) {
  return impl->scalar<float>(impl->scalarOutput(entry, name));
}

bool Runtime::hasControl(std::string_view name) const {
  return findVariable(Role::Control, name) != nullptr;
}

float Runtime::control(std::string_view name) {
  return impl->scalar<float>(impl->control(name, ElementType::F32));
}

void Runtime::setControl(std::string_view name, float value) {
  impl->scalar<float>(impl->control(name, ElementType::F32)) = value;
}

int64_t Runtime::counter(std::string_view name) {
  return impl->scalar<int64_t>(impl->control(name, ElementType::I64));
}

void Runtime::setCounter(std::string_view name, int64_t value) {
  impl->scalar<int64_t>(impl->control(name, ElementType::I64)) = value;
}

void Runtime::prepare() {
  for (const EntryT *entry : entries(EntryKind::Prepare))
    call(*entry);
}

void Runtime::warmUp(const EntryT &entry) { impl->executable(entry); }

void Runtime::call(const EntryT &entry) {
  impl->startCall(entry);
  Executable &executable = impl->executable(entry);
  impl->named([&] { executable.run(); });
  impl->halfCopies.noteCall(entry);
  impl->checkIndices(
      entry, [&](const BufferT &flag) { return impl->scalar<float>(flag); });
}

int Runtime::queueDepth() const { return impl->backend->queueDepth(); }

std::span<std::byte> Runtime::stagedInput(const EntryT &entry, size_t input) {
  if (!impl->executables.contains(&entry) || input >= entry.inputs.size())
    impl->fail("the program has no such entry or input");
  int slot = impl->slotOf(impl->submitted);
  return {impl->named(
              [&] { return impl->backend->stagedInput(slot, entry, input); }),
          byteCount(*entry.inputs[input]->buffer)};
}

Ticket Runtime::submit(const EntryT &entry) {
  impl->startCall(entry);
  int slot = impl->slotOf(impl->submitted);
  if (impl->options.checksIndicesFirst && !entry.index_checks.empty() &&
      (entry.kind == EntryKind::Train || entry.kind == EntryKind::Accumulate)) {
    impl->submitChecked(slot, entry);
  } else {
    Executable &executable = impl->executable(entry);
    impl->named([&] { impl->backend->submit(slot, entry, executable); });
  }
  impl->halfCopies.noteCall(entry);
  return {&entry, impl->submitted++};
}

Ticket Runtime::trace(const EntryT &entry, const Observer &observe) {
  impl->startCall(entry);
  Executable &executable = impl->executable(entry);
  int slot = impl->slotOf(impl->submitted);
  impl->named([&] { impl->backend->trace(slot, entry, executable, observe); });
  impl->halfCopies.noteCall(entry);
  return {&entry, impl->submitted++};
}

void Runtime::wait(Ticket ticket) {
  int slot = impl->await(ticket);
  impl->checkIndices(*ticket.entry, [&](const BufferT &flag) {
    return impl->backend->scalar(slot, flag);
  });
}

float Runtime::scalarOutput(Ticket ticket, std::string_view name) {
  int slot = impl->await(ticket);
  return impl->backend->scalar(slot, impl->scalarOutput(*ticket.entry, name));
}

} // namespace demi
