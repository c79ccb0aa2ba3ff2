//===- Extension.cpp - Fits one compilation onto another's state ----------===//

#include "runtime/core/Extension.h"

#include "runtime/core/Launches.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "runtime/format/Roles.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

using namespace demi::format;

namespace demi {

/// It suits every target.
static uint64_t alignState(uint64_t offset) {
  constexpr uint64_t alignment = 256;
  return (offset + alignment - 1) / alignment * alignment;
}

[[noreturn]] static void refuse(const std::string &problem) {
  throw Error("another compilation cannot join the program: " + problem);
}

static bool has(const DescriptionT &description, EntryKind kind) {
  return std::ranges::count(description.entries, kind, &EntryT::kind) > 0;
}

static bool trains(const DescriptionT &description) {
  return has(description, EntryKind::Train) ||
         has(description, EntryKind::Accumulate);
}

static void checkSettings(const DescriptionT &added,
                          const DescriptionT &running) {
  auto requireSame = [](const std::string &what, const std::string &own,
                        const std::string &other) {
    if (own != other)
      refuse("its " + what + " is " + quoted(own) + ", and the program's is " +
             quoted(other));
  };
  requireSame("target", added.target, running.target);
  requireSame("precision", added.precision, running.precision);
  if (trains(added) && trains(running))
    requireSame("optimizer", added.optimizer, running.optimizer);
  if (added.deterministic != running.deterministic)
    refuse("only one of them is --deterministic");
}

template <typename Visitor>
static void forEachBuffer(const EntryT &entry, const Visitor &visit) {
  for (const auto *ports : {&entry.inputs, &entry.outputs})
    for (const auto &port : *ports)
      visit(*port->buffer);
  for (const auto &check : entry.index_checks)
    visit(*check->buffer);
  for (const auto &launch : entry.launches)
    for (const auto *buffers : {&launch->inputs, &launch->outputs})
      for (const auto &buffer : *buffers)
        visit(*buffer);
}

/// Half copies are derived between the staging of a call's inputs and the call.
static void checkPrepare(const DescriptionT &description) {
  for (const auto &entry : description.entries)
    if (entry->kind == EntryKind::Prepare)
      forEachBuffer(*entry, [](const BufferT &buffer) {
        if (buffer.arena == Arena::Scratch)
          refuse("a Prepare entry uses the scratch arena");
      });
}

Extension::Extension(Program addition, const DescriptionT &running,
                     size_t number, const Reader &read)
    : program(std::move(addition)),
      stateBegin(alignState(running.state_bytes)) {
  DescriptionT &added = program.description;
  checkSettings(added, running);
  checkPrepare(running);
  checkPrepare(added);

  Matches matches = match(running, number, read);
  relocate(matches);
  chooseRoles(running, matches);
  chooseUpdate(running, matches);
  prunePrepare();
  for (size_t i = 0; i < matches.size(); ++i)
    if (matches[i])
      added.variables[i].reset();
  std::erase(added.variables, nullptr);

  added.scratch_bytes = std::max(added.scratch_bytes, running.scratch_bytes);
  for (const auto &entry : added.entries)
    for (const auto &launch : entry->launches)
      if (KernelT *kernel = launch->operation.AsKernel())
        kernel->symbol = KernelName{number, kernel->symbol}.spell();
}

static bool areAlike(const BufferT &a, const BufferT &b) {
  return a.type == b.type && a.shape == b.shape;
}

/// Constants are numbered as a compilation meets them, so names tell nothing.
static VariableT *findConstant(const VariableT &constant,
                               std::span<const std::byte> data,
                               const DescriptionT &running,
                               const Extension::Reader &read) {
  if (constant.data_offset < 0)
    return nullptr;
  for (const auto &other : running.variables)
    if (other->role == Role::Constant &&
        areAlike(*other->buffer, *constant.buffer))
      if (std::span value = read(*other);
          value.empty() ||
          std::memcmp(value.data(), &data[constant.data_offset],
                      value.size()) == 0)
        return other.get();
  return nullptr;
}

static void checkMatch(const VariableT &own, const VariableT *other) {
  if (!other) {
    if (isWeight(own.role) && own.data_offset < 0)
      refuse("it brings no value for the weight " + quoted(own.name) +
             ", which the program lacks");
    return;
  }
  auto describe = [](const BufferT &buffer) {
    return EnumNameElementType(buffer.type) + formatShape(buffer.shape);
  };
  if (!areAlike(*own.buffer, *other->buffer))
    refuse("its " + quoted(own.name) + " is " + describe(*own.buffer) +
           ", and the program's is " + describe(*other->buffer));
  if (own.holder != other->holder || own.start != other->start)
    refuse("they shard " + quoted(own.name) +
           " differently\nnote: leave --shard-optimizer out in one process");
}

using Identity = std::pair<Role, std::string>;

/// A weight is one whatever a compilation does with it.
static Identity identify(Role role, std::string name) {
  return {isWeight(role) ? Role::Parameter : role, std::move(name)};
}

Extension::Matches Extension::match(const DescriptionT &running, size_t number,
                                    const Reader &read) {
  std::map<Identity, VariableT *> known;
  for (const auto &variable : running.variables)
    known[identify(variable->role, variable->name)] = variable.get();
  auto find = [&](const VariableT &variable) {
    auto found = known.find(identify(variable.role, variable.name));
    return found == known.end() ? nullptr : found->second;
  };

  const auto &variables = program.description.variables;
  Matches matches(variables.size());
  std::set<std::string> weights;
  std::map<std::string, std::string> constantNames;
  for (size_t i = 0; i < variables.size(); ++i) {
    VariableT &variable = *variables[i];
    if (variable.role == Role::Constant) {
      matches[i] = findConstant(variable, program.data, running, read);
      std::string name = matches[i]
                             ? matches[i]->name
                             : variable.name + "@" + std::to_string(number);
      constantNames[variable.name] = name;
      variable.name = name;
    } else if (isWeight(variable.role)) {
      weights.insert(variable.name);
    }
  }
  for (size_t i = 0; i < variables.size(); ++i) {
    VariableT &variable = *variables[i];
    // A copy has the name of its source, and a suffix.
    std::string stem = variable.name.substr(0, variable.name.rfind('.'));
    if (variable.role == Role::HalfCopy && constantNames.contains(stem) &&
        !(variable.name.ends_with(".half") && weights.contains(stem)))
      variable.name = constantNames[stem] + ".rounded";
    if (variable.role != Role::Constant)
      checkMatch(variable, matches[i] = find(variable));
  }
  return matches;
}

namespace {
/// State that must move as one: a variable, or all that one buffer spans.
struct Block {
  uint64_t begin, end;
  /// One of its variables, if it has any.
  const VariableT *member = nullptr;
  /// Where `begin` goes. Absent while that is unknown.
  std::optional<uint64_t> destination = {};
};
} // namespace

/// None of `buffers` is empty. The blocks are sorted.
static std::vector<Block> findBlocks(std::vector<BufferT *> buffers) {
  std::ranges::sort(buffers, {}, &BufferT::offset);
  std::vector<Block> blocks;
  for (const BufferT *buffer : buffers) {
    uint64_t end = buffer->offset + byteCount(*buffer);
    if (blocks.empty() || blocks.back().end <= buffer->offset)
      blocks.push_back({buffer->offset, end});
    blocks.back().end = std::max(blocks.back().end, end);
  }
  return blocks;
}

void Extension::relocate(const Matches &matches) {
  DescriptionT &added = program.description;
  std::vector<BufferT *> buffers;
  auto collect = [&](BufferT &buffer) {
    if (byteCount(buffer) == 0)
      buffer.offset = 0;
    else if (buffer.arena == Arena::State)
      buffers.push_back(&buffer);
  };
  for (const auto &variable : added.variables)
    if (variable->holder.empty())
      collect(*variable->buffer);
  for (const auto &entry : added.entries)
    forEachBuffer(*entry, collect);

  std::vector<Block> blocks = findBlocks(buffers);
  auto blockOf = [&](const BufferT &buffer) -> Block & {
    return *std::ranges::upper_bound(blocks, buffer.offset, {}, &Block::end);
  };
  for (size_t i = 0; i < matches.size(); ++i) {
    const VariableT &variable = *added.variables[i];
    if (!variable.holder.empty() || byteCount(*variable.buffer) == 0)
      continue;
    Block &block = blockOf(*variable.buffer);
    std::optional<uint64_t> destination;
    if (matches[i])
      destination =
          matches[i]->buffer->offset - (variable.buffer->offset - block.begin);
    if (block.member && block.destination != destination)
      refuse("it needs " + quoted(block.member->name) + " and " +
             quoted(variable.name) +
             " side by side, and the program has them apart");
    if (destination > stateBegin ||
        (destination && block.end - block.begin > stateBegin - *destination))
      refuse("it needs more room around " + quoted(variable.name) +
             " than the program has");
    block.member = &variable;
    block.destination = destination;
  }

  // The order stays, so accumulators still come last.
  added.state_bytes = stateBegin;
  for (Block &block : blocks) {
    if (block.destination)
      continue;
    block.destination = added.state_bytes;
    added.state_bytes = alignState(added.state_bytes + block.end - block.begin);
  }
  for (BufferT *buffer : buffers) {
    const Block &block = blockOf(*buffer);
    buffer->offset = *block.destination + (buffer->offset - block.begin);
  }
}

/// A compilation that does not train calls every weight a parameter that might
/// be one, so only the others have a say.
void Extension::chooseRoles(const DescriptionT &running,
                            const Matches &matches) {
  const DescriptionT &added = program.description;
  bool wasTraining = trains(running), isTraining = trains(added);
  if (isTraining && !wasTraining)
    for (const auto &variable : running.variables)
      if (variable->role == Role::Parameter)
        newRoles.emplace_back(variable.get(), Role::Frozen);
  for (size_t i = 0; i < matches.size(); ++i) {
    Role &role = added.variables[i]->role;
    if (isWeight(role) && isTraining && matches[i] &&
        (!wasTraining || matches[i]->role == Role::Frozen))
      newRoles.emplace_back(matches[i], role);
    else if (role == Role::Parameter && wasTraining && !isTraining)
      role = Role::Frozen;
  }
}

/// One `Update` ends a step over batches of any shapes, so it must know the
/// accumulators of all compilations.
void Extension::chooseUpdate(const DescriptionT &running,
                             const Matches &matches) {
  DescriptionT &added = program.description;
  if (!has(added, EntryKind::Update) || !has(running, EntryKind::Update))
    return;
  std::set<const VariableT *> shared(matches.begin(), matches.end());
  auto lacking = std::ranges::find_if(running.variables, [&](const auto &old) {
    return old->role == Role::Accumulator && !shared.contains(old.get());
  });
  bool knowsAll = lacking == running.variables.end(), knowsMore = false;
  for (size_t i = 0; i < matches.size(); ++i) {
    const VariableT &variable = *added.variables[i];
    if (matches[i])
      continue;
    if (variable.role == Role::Accumulator && !knowsAll)
      refuse("only it accumulates " + quoted(variable.name) +
             ", and only the program " + quoted((*lacking)->name) +
             "\nnote: batches that train different weights must be compiled "
             "together to share a step");
    knowsMore |=
        variable.role == Role::Accumulator || variable.role == Role::HalfCopy;
  }
  if (!knowsAll || !knowsMore)
    std::erase_if(added.entries, [](const auto &entry) {
      return entry->kind == EntryKind::Update;
    });
}

void Extension::prunePrepare() {
  auto &entries = program.description.entries;
  for (const auto &entry : entries)
    if (entry->kind == EntryKind::Prepare)
      std::erase_if(entry->launches, [&](const auto &launch) {
        return std::ranges::all_of(launch->outputs, [&](const auto &output) {
          return output->offset < stateBegin;
        });
      });
  std::erase_if(entries, [](const auto &entry) {
    return entry->kind == EntryKind::Prepare && entry->launches.empty();
  });
}

void Extension::mergeInto(DescriptionT &running) {
  DescriptionT &added = program.description;
  if (trains(added) && !trains(running)) {
    running.optimizer = added.optimizer;
    running.loss = added.loss;
    running.settings = added.settings;
  } else if (running.loss == "none") {
    running.loss = added.loss;
  }
  running.state_bytes = added.state_bytes;
  running.scratch_bytes = added.scratch_bytes;
  for (auto [variable, role] : newRoles)
    variable->role = role;
  std::ranges::move(added.variables, std::back_inserter(running.variables));
  for (auto &entry : added.entries) {
    auto place = entry->kind == EntryKind::Update
                     ? std::ranges::find(running.entries, EntryKind::Update,
                                         &EntryT::kind)
                     : running.entries.end();
    running.entries.insert(place, std::move(entry));
  }
}

} // namespace demi
