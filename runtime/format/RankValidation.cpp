//===- RankValidation.cpp - Checks that hold on every rank ----------------===//

#include "runtime/format/RankValidation.h"

#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "runtime/format/Sharding.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <map>

using namespace demi::format;

namespace demi {
namespace {

/// So many times the largest buffer does not overflow.
constexpr int maxRanks = 1 << 16;

class RankValidator {
public:
  RankValidator(const DescriptionT &description, std::string_view name)
      : description(description), name(name), counts(shardedFor(description)) {}

  void run();

private:
  void require(bool condition, std::string_view problem) const {
    if (!condition)
      refuseDamaged(name, subject, problem);
  }
  void checkVariable(const VariableT &variable) const;
  void checkHolder(const VariableT &variable) const;
  void checkEntry(const EntryT &entry, const std::string &entryName);
  void checkPart(const BufferT &part, int ranks) const;
  void checkCollective(const LaunchT &launch, const EntryT &entry) const;
  void checkLaunch(const LaunchT &launch, const EntryT &entry) const;

  const DescriptionT &description;
  std::string_view name;
  std::vector<int> counts;
  std::map<std::pair<std::string_view, int>, const BufferT *> shards;
  const EntryT *firstAccumulate = nullptr;
  /// The part being checked.
  std::string subject = "its description";
};

} // namespace

void refuseDamaged(std::string_view name, std::string_view subject,
                   std::string_view problem) {
  throw Error(escaped(name) +
              ": the program is damaged: " + std::string(subject) + " " +
              std::string(problem) + "\nnote: compile the model again");
}

void RankValidator::checkHolder(const VariableT &variable) const {
  require((variable.role == Role::Parameter || variable.role == Role::Moment) &&
              !counts.empty(),
          "cannot be sharded");
  for (int ranks : counts) {
    auto found = shards.find({variable.holder, ranks});
    require(found != shards.end(), "lacks its shards");
    const BufferT &shard = *found->second;
    require(shard.type == variable.buffer->type, "has shards of another type");
    int64_t room = elementCount(shard.shape) * ranks;
    require(variable.start >= 0 &&
                variable.start <= room - elementCount(variable.buffer->shape),
            "lies outside its shards");
  }
}

void RankValidator::checkVariable(const VariableT &variable) const {
  require(!variable.buffer->per_rank, "moves with the rank");
  require(variable.ranks == 0 ||
              (variable.role == Role::Bucket &&
               std::ranges::binary_search(counts, variable.ranks)),
          "is for a number of ranks that the program is not for");
  if (!variable.holder.empty())
    checkHolder(variable);
}

/// `part` is rank 0's.
void RankValidator::checkPart(const BufferT &part, int ranks) const {
  uint64_t bytes = byteCount(part);
  require(ranks > 0 && part.arena == Arena::State &&
              bytes * ranks <= description.state_bytes - part.offset,
          "has a buffer outside its arena");
  require(bytes % bufferAlignment(description) == 0, "has a misaligned buffer");
}

void RankValidator::checkCollective(const LaunchT &launch,
                                    const EntryT &entry) const {
  const BufferT &source = *launch.inputs[0], &result = *launch.outputs[0];
  bool isAccumulate = entry.kind == EntryKind::Accumulate;
  require(isAccumulate || entry.ranks > 1,
          "is a collective where one process would meet it");
  // A rank with no rows makes these with no batch.
  require(!isAccumulate ||
              (source.arena == Arena::State && result.arena == Arena::State),
          "exchanges what is not state");
  CollectiveKind kind = launch.operation.AsCollective()->kind;
  if (kind == CollectiveKind::AllReduce)
    return require(!source.per_rank && !result.per_rank, "moves with the rank");

  bool scatters = kind == CollectiveKind::ReduceScatter;
  const BufferT &whole = scatters ? source : result;
  const BufferT &part = scatters ? result : source;
  require(scatters == isAccumulate && !counts.empty(),
          "is a collective that its entry cannot have");
  // A scatter serves any number of ranks, so it gives the part of one.
  require(part.per_rank && !whole.per_rank && part.arena == whole.arena &&
              part.offset == whole.offset && part.shape.size() == 1 &&
              byteCount(part) * (scatters ? 1 : entry.ranks) ==
                  byteCount(whole),
          "has a part that does not fit its whole");
  if (!scatters)
    return checkPart(part, entry.ranks);
  for (int ranks : counts)
    require(byteCount(whole) % (ranks * bufferAlignment(description)) == 0,
            "has a buffer that its ranks cannot share");
}

void RankValidator::checkLaunch(const LaunchT &launch,
                                const EntryT &entry) const {
  if (launch.operation.AsCollective())
    return checkCollective(launch, entry);
  for (const auto *buffers : {&launch.inputs, &launch.outputs})
    for (const auto &buffer : *buffers)
      if (buffer->per_rank)
        checkPart(*buffer, entry.ranks);
}

static bool exchangeTheSame(const LaunchT *lhs, const LaunchT *rhs) {
  auto identify = [](const BufferT &buffer) {
    return std::tie(buffer.arena, buffer.offset, buffer.type, buffer.shape);
  };
  return lhs->operation.AsCollective()->kind ==
             rhs->operation.AsCollective()->kind &&
         identify(*lhs->inputs[0]) == identify(*rhs->inputs[0]) &&
         identify(*lhs->outputs[0]) == identify(*rhs->outputs[0]);
}

void RankValidator::checkEntry(const EntryT &entry,
                               const std::string &entryName) {
  subject = entryName;
  require(entry.kind != EntryKind::Exchange, "is of a kind that no file holds");
  require(entry.ranks == 0 || entry.kind == EntryKind::Update ||
              entry.kind == EntryKind::Prepare,
          "is of a kind that must serve any number of ranks");
  for (const auto &check : entry.index_checks)
    require(!check->buffer->per_rank, "has a check that moves with the rank");
  for (const auto *ports : {&entry.inputs, &entry.outputs})
    for (const auto &port : *ports)
      require(!port->buffer->per_rank, "has a port that moves with the rank");
  if (entry.kind == EntryKind::Accumulate) {
    firstAccumulate = firstAccumulate ? firstAccumulate : &entry;
    require(std::ranges::equal(findCollectives(entry),
                               findCollectives(*firstAccumulate),
                               exchangeTheSame),
            "has other collectives than an entry that may run beside it");
  }
  for (size_t i = 0; i < entry.launches.size(); ++i) {
    subject = "launch " + std::to_string(i) + " of " + entryName;
    checkLaunch(*entry.launches[i], entry);
  }
}

void RankValidator::run() {
  require(counts.empty() || (counts.front() > 0 && counts.back() <= maxRanks),
          "is for an impossible number of ranks");
  for (const auto &variable : description.variables)
    if (variable->role == Role::Bucket)
      shards[{variable->name, variable->ranks}] = variable->buffer.get();
  for (const auto &variable : description.variables) {
    subject = "variable " + quoted(variable->name);
    checkVariable(*variable);
    require(variable->ranks == 0 || !shards.contains({variable->name, 0}),
            "appears twice");
  }
  for (size_t i = 0; i < description.entries.size(); ++i)
    checkEntry(*description.entries[i], "entry " + std::to_string(i));
}

void validateRanks(const DescriptionT &description, std::string_view name) {
  RankValidator(description, name).run();
}

} // namespace demi
