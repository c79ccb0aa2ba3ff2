//===- Runtime.cpp - A loaded program and its state -----------------------===//

#include "runtime/Runtime.h"

#include "runtime/core/Backend.h"
#include "runtime/format/Text.h"
#include "runtime/format/Validation.h"

#ifdef DEMI_HAS_CPU_BACKEND
#include "runtime/cpu/CpuBackend.h"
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

static std::unique_ptr<Backend> createBackend(const Program &program,
                                              int threads) {
#ifdef DEMI_HAS_CPU_BACKEND
  if (program.description.target == "cpu")
    return cpu::createBackend(program, threads);
#endif
  throw Error("the program is for the target " +
              quoted(program.description.target) +
              ", which this build of the runtime cannot run");
}

struct Runtime::Impl {
  [[noreturn]] void fail(const std::string &problem) const {
    throw Error(escaped(name) + ": " + problem);
  }

  Executable &executable(const EntryT &entry) {
    auto found = executables.find(&entry);
    if (found == executables.end())
      fail("the entry belongs to another program");
    try {
      if (!found->second)
        found->second = backend->instantiate(entry);
    } catch (const Error &error) {
      fail(error.what());
    }
    return *found->second;
  }

  template <typename T>
  T &scalar(const BufferT &buffer) {
    return *reinterpret_cast<T *>(backend->address(buffer));
  }

  const BufferT &control(std::string_view controlName, ElementType type) const {
    auto found = variables.find({Role::Control, controlName});
    if (found == variables.end() || found->second->buffer->type != type)
      fail(std::string("the program has no ") + EnumNameElementType(type) +
           " control " + quoted(controlName));
    return *found->second->buffer;
  }

  std::string name;
  DescriptionT description;
  std::map<std::pair<Role, std::string_view>, const VariableT *> variables;
  std::unique_ptr<Backend> backend;
  /// Null for an entry that has not been used.
  std::map<const EntryT *, std::unique_ptr<Executable>> executables;
};

Runtime::Runtime(Program program, const RuntimeOptions &options)
    : impl(std::make_unique<Impl>()) {
  impl->name = options.name;
  validate(program, options.name);
  try {
    impl->backend = createBackend(program, options.threads);
  } catch (const Error &error) {
    impl->fail(error.what());
  }

  impl->description = std::move(program.description);
  for (const auto &variable : impl->description.variables) {
    impl->variables[{variable->role, variable->name}] = variable.get();
    std::span<std::byte> memory = bytes(*variable);
    if (variable->data_offset >= 0)
      std::copy_n(program.data.begin() + variable->data_offset, memory.size(),
                  memory.begin());
  }
  for (const auto &entry : impl->description.entries)
    impl->executables[entry.get()] = nullptr;
  prepare();
}

Runtime::Runtime(Runtime &&) noexcept = default;
Runtime &Runtime::operator=(Runtime &&) noexcept = default;
Runtime::~Runtime() = default;

const DescriptionT &Runtime::description() const { return impl->description; }

int Runtime::threads() const { return impl->backend->threads(); }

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
  return {impl->backend->address(buffer), byteCount(buffer)};
}

float Runtime::scalarOutput(const EntryT &entry, std::string_view name) {
  for (const auto &port : entry.outputs)
    if (port->name == name && port->buffer->type == ElementType::F32 &&
        elementCount(port->buffer->shape) == 1)
      return impl->scalar<float>(*port->buffer);
  impl->fail("the entry has no scalar output " + quoted(name));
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
  impl->executable(entry).run();
  for (const auto &check : entry.index_checks) {
    float flag = impl->scalar<float>(*check->buffer);
    if (flag != 0)
      throw IndexError(impl->name, check->node, static_cast<int64_t>(flag) - 1,
                       check->extent);
  }
}

} // namespace demi
