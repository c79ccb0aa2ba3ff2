//===- Inspect.cpp - Describes a program ----------------------------------===//

#include "runtime/cli/Inspect.h"

#include "runtime/cli/Quantities.h"
#include "runtime/cli/Settings.h"
#include "runtime/format/Accumulators.h"
#include "runtime/format/Controls.h"
#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Sharding.h"
#include "runtime/format/Text.h"

#include <array>
#include <cstring>
#include <iomanip>
#include <map>

namespace demi {

using format::Role;

std::ostream &printField(std::ostream &stream, std::string_view name) {
  return stream << "  " << std::left << std::setw(12) << name << ' ';
}

static void printTarget(const format::DescriptionT &description,
                        std::ostream &stream) {
  std::string needed, missing;
  for (const std::string &feature : description.features) {
    needed += " " + escaped(feature);
    if (description.target == "cpu" && !hostHasFeature(feature))
      missing += " " + escaped(feature);
  }
  printField(stream, "target") << escaped(description.target) << "\n";
  if (!needed.empty())
    printField(stream, "features") << needed.substr(1) << "\n";
  if (!missing.empty())
    printField(stream, "") << "this processor cannot run it: it lacks"
                           << missing << "\n";
}

/// Whether a control is kept by the step or the trainer, and set by no flag.
static bool isBookkeeping(std::string_view name) {
  using namespace control;
  return std::ranges::count(std::array{cleanSteps, gradientPeak, scaledPeak,
                                       halted, watch, totalUpdates},
                            name) > 0;
}

static void printRecipe(const format::DescriptionT &description,
                        std::ostream &stream) {
  StepFlags flags = readSettings(description).value_or(StepFlags());
  std::string_view name = "flags";
  for (const auto &[flag, spelling] : spellRecipe(flags))
    printField(stream, std::exchange(name, "")) << spelling << "\n";
  if (description.deterministic)
    printField(stream, name) << "--deterministic\n";
  if (!flags.policy.empty())
    printField(stream, "policy") << escaped(flags.policy.string()) << "\n";
}

static void printVariables(const Program &program, std::ostream &stream) {
  const auto &variables = program.description.variables;
  for (auto [role, name] : {std::pair(Role::Parameter, "trained"),
                            {Role::Frozen, "frozen"},
                            {Role::Statistic, "statistics"},
                            {Role::Moment, "moments"},
                            {Role::Accumulator, "accumulators"},
                            {Role::HalfCopy, "half copies"}}) {
    int64_t tensors = 0, values = 0, bytes = 0;
    for (const auto &variable : variables) {
      if (variable->role != role)
        continue;
      ++tensors;
      values += elementCount(variable->buffer->shape);
      bytes += byteCount(*variable->buffer);
    }
    if (tensors > 0)
      printField(stream, name)
          << formatCount(tensors, "tensor") << ", "
          << formatCount(values, "value") << ", " << formatBytes(bytes) << "\n";
  }

  std::string_view name = "defaults";
  for (const auto &variable : variables) {
    float value = 0;
    if (variable->role != Role::Control ||
        variable->buffer->type != format::ElementType::F32 ||
        byteCount(*variable->buffer) != sizeof value ||
        isBookkeeping(variable->name))
      continue;
    if (variable->data_offset >= 0)
      std::memcpy(&value, &program.data[variable->data_offset], sizeof value);
    printField(stream, std::exchange(name, ""))
        << escaped(variable->name) << " = ";
    if (variable->name == control::schedule &&
        value == static_cast<float>(control::Schedule::Constant))
      stream << "constant\n";
    else
      stream << value << "\n";
  }
}

static std::string onRanks(int ranks) {
  return (ranks == 1 ? ", on " : ", on each of ") + formatCount(ranks, "rank");
}

/// The master weights and the moments that one rank holds.
static void printShares(const format::DescriptionT &description,
                        std::ostream &stream) {
  std::string_view name = "share";
  for (int ranks : shardedFor(description)) {
    uint64_t shards = 0, whole = 0;
    for (const auto &variable : description.variables) {
      if (variable->ranks == ranks)
        shards += byteCount(*variable->buffer);
      else if (variable->role == Role::Parameter && variable->holder.empty())
        whole += byteCount(*variable->buffer);
    }
    printField(stream, std::exchange(name, ""))
        << formatBytes(shards + whole) << onRanks(ranks) << ": "
        << formatBytes(shards) << " of shards, " << formatBytes(whole)
        << " of whole weights\n";
  }
}

static void printMemory(const format::DescriptionT &description,
                        std::ostream &stream) {
  auto print = [&](std::string_view name, uint64_t state) -> std::ostream & {
    return printField(stream, name)
           << formatBytes(state + description.scratch_bytes) << ": "
           << formatBytes(state) << " of state, "
           << formatBytes(description.scratch_bytes) << " of scratch";
  };
  std::vector<int> counts = shardedFor(description);
  for (int ranks : counts)
    print(ranks == counts.front() ? "memory" : "",
          stateBytesOfRank(description, ranks))
        << onRanks(ranks) << "\n";
  if (!counts.empty())
    return;
  uint64_t state = stateBytesInUse(description);
  print("memory", state);
  if (state < description.state_bytes)
    stream << "; --accumulate adds "
           << formatBytes(description.state_bytes - state);
  stream << "\n";
}

/// The collectives of one step, on the most ranks that the program is for.
static std::vector<const format::LaunchT *>
listCollectives(const format::DescriptionT &description, int mostRanks) {
  std::vector<const format::LaunchT *> all;
  for (auto [kind, ranks] : {std::pair(format::EntryKind::Accumulate, 0),
                             {format::EntryKind::Update, mostRanks}}) {
    auto entry = std::ranges::find_if(description.entries, [&](const auto &e) {
      return e->kind == kind && e->ranks == ranks;
    });
    if (entry != description.entries.end())
      std::ranges::copy(findCollectives(**entry), std::back_inserter(all));
  }
  return all;
}

static void printRanks(const format::DescriptionT &description,
                       std::ostream &stream) {
  std::vector<int> counts = shardedFor(description);
  std::vector collectives =
      listCollectives(description, counts.empty() ? 0 : counts.back());
  if (collectives.empty())
    return;
  printField(stream, "ranks")
      << (counts.empty() ? "any number" : "sharded for ");
  std::string_view separator;
  for (int ranks : counts)
    stream << std::exchange(separator, ", ") << ranks;
  stream << "\n";

  std::string_view name = "each step";
  for (auto [kind, verb] :
       {std::pair(format::CollectiveKind::AllReduce, "all-reduce"),
        {format::CollectiveKind::ReduceScatter, "reduce-scatter"},
        {format::CollectiveKind::AllGather, "all-gather"}}) {
    int64_t count = 0, bytes = 0;
    for (const format::LaunchT *launch : collectives) {
      if (launch->operation.AsCollective()->kind != kind)
        continue;
      ++count;
      bytes += std::max(byteCount(*launch->inputs[0]),
                        byteCount(*launch->outputs[0]));
    }
    if (count > 0)
      printField(stream, std::exchange(name, ""))
          << verb << " of " << formatBytes(bytes) << " in "
          << formatCount(count, "bucket") << "\n";
  }
}

static void printPorts(std::string_view name,
                       const std::vector<std::unique_ptr<format::PortT>> &ports,
                       std::ostream &stream) {
  for (const auto &port : ports) {
    printField(stream, std::exchange(name, ""))
        << escaped(port->name) << ": " << escaped(port->declared_type)
        << formatShape(port->buffer->shape);
    if (const format::ValueRangeT *range = port->range.get()) {
      stream << ", from " << range->min << " to " << range->max;
      if (range->has_ignored)
        stream << " or " << range->ignored;
    }
    stream << "\n";
  }
}

static void printEntry(const format::EntryT &entry, std::ostream &stream) {
  stream << "\n"
         << format::EnumNameEntryKind(entry.kind) << " entry"
         << (entry.ranks ? " for " + formatCount(entry.ranks, "rank") : "")
         << "\n";
  printPorts("inputs", entry.inputs, stream);
  printPorts("outputs", entry.outputs, stream);
  std::map<std::string, int64_t> launches;
  for (const auto &launch : entry.launches) {
    const format::KernelT *kernel = launch->operation.AsKernel();
    ++launches[kernel ? escaped(kernel->schedule) + " kernel"
                      : format::EnumNameOperation(launch->operation.type)];
  }
  printField(stream, "launches") << entry.launches.size();
  std::string_view separator = ": ";
  for (const auto &[kind, count] : launches)
    stream << std::exchange(separator, ", ")
           << (kind.ends_with("kernel") ? formatCount(count, kind)
                                        : std::to_string(count) + " " + kind);
  stream << "\n";
}

void inspect(const std::filesystem::path &path, const Program &program,
             std::ostream &stream) {
  const format::DescriptionT &description = program.description;
  stream << escaped(path.string()) << "\n";
  printField(stream, "producer") << escaped(description.producer) << "\n";
  if (!description.fingerprint.empty())
    printField(stream, "fingerprint")
        << escaped(description.fingerprint) << "\n";
  printTarget(description, stream);
  printField(stream, "precision") << escaped(description.precision) << "\n";
  printField(stream, "loss") << escaped(description.loss) << "\n";
  if (description.loss != "none")
    printField(stream, "optimizer") << escaped(description.optimizer) << "\n";
  printRecipe(description, stream);
  printVariables(program, stream);
  printShares(description, stream);
  printMemory(description, stream);
  printRanks(description, stream);
  printField(stream, "code") << formatBytes(description.code_bytes) << "\n";
  for (const auto &entry : description.entries)
    if (entry->kind != format::EntryKind::Prepare)
      printEntry(*entry, stream);
}

} // namespace demi
