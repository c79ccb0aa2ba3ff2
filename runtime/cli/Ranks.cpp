//===- Ranks.cpp - What a command does about several ranks ----------------===//

#include "runtime/cli/Ranks.h"

#include "runtime/cli/Settings.h"
#include "runtime/core/Gpus.h"
#include "runtime/format/CheckpointFile.h"
#include "runtime/format/Sharding.h"
#include "runtime/format/Text.h"
#include "runtime/train/Checkpointer.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace demi {

using std::to_string;

int chooseDevice(const Request &request) {
  if (request.device || !request.ranks)
    return request.device.value_or(0);
  return findGpuOfRank(request.ranks->place().localRank);
}

static std::string spell(bool isOn) { return isOn ? "on" : "off"; }

template <typename T>
static std::string spell(std::optional<T> value) {
  if (!value)
    return "the default";
  std::ostringstream text;
  text << std::setprecision(8) << *value;
  return text.str();
}

static uint64_t hashText(std::string_view text, uint64_t seed) {
  return hashBytes(std::as_bytes(std::span(text)), seed);
}

/// What the ranks exchange, and so must lay out alike. Their kernels may
/// differ, as on unlike processors.
static std::string hashLayout(const format::DescriptionT &program) {
  uint64_t hash = 0;
  for (const auto &variable : program.variables) {
    using enum format::Role;
    format::Role role = variable->role;
    if (role != Parameter && role != Statistic && role != Accumulator &&
        role != Bucket)
      continue;
    hash = hashText(variable->name + formatShape(variable->buffer->shape) +
                        variable->holder + to_string(variable->start),
                    hash);
  }
  auto first = std::ranges::find(program.entries, format::EntryKind::Accumulate,
                                 &format::EntryT::kind);
  if (first == program.entries.end())
    return to_string(hash);
  for (const format::LaunchT *launch : findCollectives(**first)) {
    const format::BufferT &bucket = *launch->inputs[0];
    hash = hashText(formatShape(bucket.shape), hash);
    for (const auto &variable : program.variables)
      if (uint64_t place = variable->buffer->offset - bucket.offset;
          variable->role == format::Role::Accumulator &&
          place < byteCount(bucket))
        hash = hashText(variable->name + "@" + to_string(place), hash);
  }
  return to_string(hash);
}

static std::string hashWeights(const std::filesystem::path &path) {
  if (path.empty())
    return "none";
  DataFile file(path);
  uint64_t hash = 0;
  for (const Array *array : file.require(file.namesOtherThan({})))
    hash = hashBytes(array->bytes, hashText(array->origin.name, hash));
  return "a file with the hash " + to_string(hash);
}

void requireSameRun(const Request &request, const Program &program) {
  if (!request.ranks)
    return;
  const format::DescriptionT &description = program.description;
  StepFlags step = readSettings(description).value_or(StepFlags());
  const TrainOptions &training = request.training;
  const BatchOptions &batches = training.batches;
  Peers(request.ranks)
      .requireSame(
          {{"their programs: the model's fingerprint", description.fingerprint},
           {"their programs: --target", description.target},
           {"their programs: --precision", description.precision},
           {"their programs: --loss", description.loss},
           {"their programs: --optimizer", description.optimizer},
           {"their programs: the recipe", joinRecipe(step)},
           {"their programs: --policy",
            to_string(hashText(step.policyText.value_or(""), 0))},
           {"their programs: --shard-optimizer", spell(step.shardOptimizer)},
           {"their programs: --wire-precision",
            step.wirePrecision.empty() ? "fp32" : step.wirePrecision},
           {"their programs: the hash of what they exchange",
            hashLayout(description)},
           {"--weights", hashWeights(request.weights)},
           {"--steps", spell(batches.steps)},
           {"--epochs", to_string(batches.epochs)},
           {"--accumulate", to_string(batches.accumulate)},
           {"--drop-last", spell(batches.dropLast)},
           {"--no-shuffle", spell(!batches.shuffle)},
           {"--seed", to_string(training.seed)},
           {"--lr", spell(training.learningRate)},
           {"--momentum", spell(training.momentum)},
           {"--weight-decay", spell(training.weightDecay)},
           {"--clip-norm", spell(training.clipNorm)},
           {"--loss-scale", spell(training.lossScale)},
           {"--warmup", to_string(training.warmup)},
           {"--schedule", std::string(nameOf(training.schedule))},
           {"--eval-data", spell(!request.evalData.empty())},
           {"--checkpoint", spell(!request.checkpoints.folder.empty())},
           {"--checkpoint-every", spell(request.checkpoints.every)},
           {"--report", spell(!request.step.report.empty())},
           {"-o", spell(!request.output.empty())}});
}

} // namespace demi
