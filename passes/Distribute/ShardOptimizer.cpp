//===- ShardOptimizer.cpp - One shard of the update for each rank ---------===//

#include "passes/Distribute/Buckets.h"
#include "passes/Distribute/Passes.h"
#include "passes/Entry.h"
#include "passes/Step/Update.h"

namespace demi {
#define GEN_PASS_DEF_SHARDOPTIMIZER
#include "passes/Distribute/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using func::FuncOp;

namespace {
/// The weights of one bucket of gradients.
struct Group {
  /// Each with the element at which it begins.
  SmallVector<std::pair<VariableOp, int64_t>> weights;
  std::string label;
  /// Buckets that every rank has whole. The last two are null unless batches
  /// read the weights in that form.
  VariableOp gradients, masters, halves;

  RankedTensorType getType() {
    return gradients.getType().clone(Float32Type::get(gradients.getContext()));
  }
};

/// What one rank has of a group.
struct Shard {
  Group *group = nullptr;
  VariableOp gradients, masters, halves;
};

class Sharder {
public:
  explicit Sharder(ModuleOp module);

  /// Adds `prepare` and `update` entries for `ranks` ranks.
  LogicalResult shardFor(int64_t ranks, UpdateRecipe recipe,
                         bool decaysVectors);
  /// Erases what those entries replace.
  void eraseWholeEntries();

private:
  void replicate(Group &group);
  Shard cut(Group &group, int64_t ranks);
  FuncOp addEntry(StringRef kind, int64_t ranks);
  void addPrepareEntry(ArrayRef<Shard> shards, int64_t ranks);

  ModuleOp module;
  VariableTable variables;
  WeightForms forms;
  BucketBuilder buckets;
  Accumulators accumulators;
  SmallVector<FuncOp> wholeEntries;
  std::vector<Group> groups;
  /// The buckets of gradients, whether or not they are the ones sent.
  SmallVector<VariableOp> sums;
};
} // namespace

Sharder::Sharder(ModuleOp module)
    : module(module), variables(module), forms(module, variables),
      buckets(module), accumulators(variables),
      wholeEntries(getEntries(module, {"update", "prepare"})) {
  accumulators.adoptStatistics(module);
  llvm::MapVector<VariableOp, Group> byBucket;
  for (auto variable : module.getOps<VariableOp>())
    if (VariableOp weight = findWeight(variable, variables);
        weight && getBucket(variable))
      byBucket[variables.lookup(getBucket(variable))].weights.emplace_back(
          weight, getStart(variable));
  for (auto bucket : module.getOps<VariableOp>()) {
    auto *found = byBucket.find(bucket);
    if (found == byBucket.end())
      continue;
    sums.push_back(bucket);
    if (!bucket->hasAttr(attr::summedBy))
      continue;
    Group &group = groups.emplace_back(std::move(found->second));
    group.label = bucket.getLabel().split('.').first;
    group.gradients = bucket;
  }
  for (Group &group : groups)
    replicate(group);
}

void Sharder::replicate(Group &group) {
  VariableOp first = group.weights.front().first;
  auto addBucket = [&](StringRef suffix, VariableOp like) {
    return buckets.addBucket(Role::Bucket, group.label + "." + suffix,
                             group.getType().getNumElements(),
                             like.getType().getElementType());
  };
  if (forms.isReadInFP32(first))
    group.masters = addBucket("weights", first);
  if (VariableOp copy = forms.getHalfCopy(first))
    group.halves = addBucket("half", copy);
  for (auto [weight, start] : group.weights) {
    if (group.masters)
      buckets.placeWithin(weight, group.masters, start);
    if (group.halves)
      buckets.placeWithin(forms.getHalfCopy(weight), group.halves, start);
  }
}

Shard Sharder::cut(Group &group, int64_t ranks) {
  Shard shard;
  shard.group = &group;
  shard.gradients = buckets.addPart(group.gradients, ranks);
  if (group.halves)
    shard.halves = buckets.addPart(group.halves, ranks);
  if (group.masters) {
    shard.masters = buckets.addPart(group.masters, ranks);
    return shard;
  }
  shard.masters =
      buckets.addShard(group.label + ".weights", group.getType(), ranks);
  for (auto [weight, start] : group.weights)
    buckets.spreadOver(weight, shard.masters, start);
  return shard;
}

FuncOp Sharder::addEntry(StringRef kind, int64_t ranks) {
  FuncOp entry = buildEntry(module.getContext(), kind);
  entry.setName((kind + ".of" + Twine(ranks)).str());
  entry->setAttr(attr::ranks, Builder(module).getI64IntegerAttr(ranks));
  buckets.symbols.insert(entry);
  return entry;
}

static void fill(VariableOp halfCopy, Tensor weight) {
  weight.builder().write(
      halfCopy, plannedCast(weight, halfCopy.getType().getElementType()));
}

void Sharder::addPrepareEntry(ArrayRef<Shard> shards, int64_t ranks) {
  if (llvm::none_of(shards, [](Shard shard) { return shard.halves; }))
    return;
  TensorBuilder b(getReturn(addEntry("prepare", ranks)));
  for (const Shard &shard : shards)
    if (shard.halves)
      fill(shard.halves, b.read(shard.masters));
}

LogicalResult Sharder::shardFor(int64_t ranks, UpdateRecipe recipe,
                                bool decaysVectors) {
  SmallVector<Shard> shards;
  DenseMap<VariableOp, Shard> byMasters;
  for (Group &group : groups) {
    shards.push_back(cut(group, ranks));
    byMasters[shards.back().masters] = shards.back();
  }
  recipe.decays = [&](VariableOp masters) {
    return isDecayed(byMasters.at(masters).group->weights.front().first,
                     decaysVectors);
  };
  recipe.getMoment = [&](VariableOp masters, StringRef name) {
    Group &group = *byMasters.at(masters).group;
    VariableOp shard =
        buckets.addShard(group.label + "." + name, group.getType(), ranks);
    for (auto [weight, start] : group.weights)
      buckets.spreadOver(getMoment(variables, weight, name), shard, start);
    return shard;
  };

  FuncOp update = addEntry("update", ranks);
  TensorBuilder b(getReturn(update));
  Findings found = accumulators.read(b);
  found.areShards = ranks > 1;
  for (const Shard &shard : shards)
    found.gradients[shard.masters] =
        plannedCast(b.read(shard.gradients), b.getF32Type());
  if (failed(attachUpdate(update, found, variables, recipe)))
    return failure();
  accumulators.clear(b);
  for (VariableOp sum : sums)
    b.write(sum, b.splat(0, sum.getType()));

  for (WriteOp write : llvm::to_vector(update.getOps<WriteOp>())) {
    auto written = buckets.symbols.lookup<VariableOp>(write.getVariable());
    VariableOp copy = byMasters.contains(written) ? byMasters.at(written).halves
                                                  : forms.getHalfCopy(written);
    b.setInsertionPointAfter(write);
    if (copy)
      fill(copy, b.wrap(write.getValue()));
  }
  addPrepareEntry(shards, ranks);
  return success();
}

void Sharder::eraseWholeEntries() {
  for (FuncOp entry : wholeEntries) {
    // Weights that are not trained keep their own half copies.
    for (WriteOp write : llvm::make_early_inc_range(entry.getOps<WriteOp>()))
      if (getEntryKind(entry) == "update" ||
          getBucket(variables.lookup(write.getVariableAttr())))
        write.erase();
    eraseDeadOps(entry);
    if (entry.getOps<WriteOp>().empty())
      entry.erase();
  }
}

namespace {
struct ShardOptimizer : demi::impl::ShardOptimizerBase<ShardOptimizer> {
  using Base::Base;

  void runOnOperation() override {
    if (ranks.empty() || getEntries(getOperation(), {"update"}).empty())
      return;
    Sharder sharder(getOperation());
    for (int64_t count : ranks)
      if (failed(sharder.shardFor(count, {optimizer, dynamicScale},
                                  decayBiasesAndNorms)))
        return signalPassFailure();
    sharder.eraseWholeEntries();
  }
};
} // namespace
