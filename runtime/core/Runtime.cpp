//===- Runtime.cpp - A loaded program and its state -----------------------===//

#include "runtime/Runtime.h"

#include "runtime/core/Backend.h"
#include "runtime/format/Text.h"
#include "runtime/format/Validation.h"

#ifdef DEMI_HAS_CPU_BACKEND
#include "runtime/cpu/CpuBackend.h"
#endif
#ifdef DEMI_HAS_CUDA_BACKEND
#include "runtime/cuda/CudaBackend.h"
#endif

#include <algorithm>
#include <map>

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
    return cpu::createBackend(program, options.threads);
#endif
#ifdef DEMI_HAS_CUDA_BACKEND
  if (program.description.target == "cuda")
    return cuda::createBackend(program, options);
#endif
  refuseTarget(program.description.target);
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
  std::unique_ptr<Backend> backend;
  /// Null for an entry that has not been used.
  std::map<const EntryT *, std::unique_ptr<Executable>> executables;
  int64_t submitted = 0;
};

Runtime::Runtime(Program program, const RuntimeOptions &options)
    : impl(std::make_unique<Impl>()) {
  impl->options = options;
  validate(program, options.name);
  impl->backend = impl->named([&] { return createBackend(program, options); });

  impl->description = std::move(program.description);
  for (const auto &variable : impl->description.variables) {
    impl->variables[{variable->role, variable->name}] = variable.get();
    if (variable->data_offset < 0)
      continue;
    std::span<std::byte> memory = bytes(*variable);
    std::copy_n(program.data.begin() + variable->data_offset, memory.size(),
                memory.begin());
  }
  releaseViews();
  for (const auto &entry : impl->description.entries)
    impl->executables[entry.get()] = nullptr;
  prepare();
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

void Runtime::releaseViews() {
  impl->named([&] { impl->backend->releaseViews(); });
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
  Executable &executable = impl->executable(entry);
  impl->named([&] { executable.run(); });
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
  Executable &executable = impl->executable(entry);
  int slot = impl->slotOf(impl->submitted);
  impl->named([&] { impl->backend->submit(slot, entry, executable); });
  return {&entry, impl->submitted++};
}

Ticket Runtime::trace(const EntryT &entry, const Observer &observe) {
  Executable &executable = impl->executable(entry);
  int slot = impl->slotOf(impl->submitted);
  impl->named([&] { impl->backend->trace(slot, entry, executable, observe); });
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
