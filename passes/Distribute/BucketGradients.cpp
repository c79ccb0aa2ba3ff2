//===- BucketGradients.cpp - What the ranks sum, end to end ---------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Distribute/Buckets.h"
#include "passes/Distribute/Passes.h"
#include "passes/Entry.h"
#include "passes/Step/Accumulation.h"
#include "passes/Step/Optimizers.h"

#include "llvm/ADT/SetVector.h"

#include <map>
#include <numeric>

namespace demi {
#define GEN_PASS_DEF_BUCKETGRADIENTS
#include "passes/Distribute/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// In elements, so that a half copy is aligned at its gradient's position.
static constexpr int64_t cpuAlignment = 32, gpuAlignment = 128;
/// A shard is a multiple of this, so that its norm can be cut into tasks.
static constexpr int64_t shardGrain = 256;
/// The padding of a bucket grows with the number of ways it can be divided.
static constexpr int64_t mostParts = 1 << 16;

namespace {
/// The accumulators of one bucket, and the element at which each begins.
struct Layout {
  SmallVector<std::pair<VariableOp, int64_t>> members;
  int64_t size = 0;

  void append(VariableOp member, int64_t alignment) {
    auto start = static_cast<int64_t>(llvm::alignTo(size, alignment));
    members.emplace_back(member, start);
    size = start + member.getType().getNumElements();
  }
};

class BucketGradients
    : public demi::impl::BucketGradientsBase<BucketGradients> {
public:
  using Base::Base;
  void runOnOperation() override;

private:
  int64_t getAlignment() const { return gpu ? gpuAlignment : cpuAlignment; }
  FailureOr<int64_t> findSizeMultiple();
  SmallVector<Layout> layOutGradients(const VariableTable &variables);
};
} // namespace

FailureOr<int64_t> BucketGradients::findSizeMultiple() {
  int64_t parts = 1;
  for (int64_t count : ranks) {
    if (count >= 1 && count <= mostParts &&
        (parts = std::lcm(parts, count)) <= mostParts)
      continue;
    InFlightDiagnostic error = emitError(getOperation().getLoc());
    error << "cannot be sharded for these numbers of ranks: they must be "
             "positive, and have a common multiple of at most "
          << mostParts;
    error.attachNote() << "give --ranks fewer numbers";
    return error;
  }
  return ranks.empty() ? 1 : parts * shardGrain;
}

SmallVector<Layout>
BucketGradients::layOutGradients(const VariableTable &variables) {
  llvm::SetVector<VariableOp> sums;
  for (func::FuncOp entry : getEntries(getOperation(), {"accumulate"}))
    for (auto write : entry.getOps<WriteOp>())
      sums.insert(variables.lookup(write.getVariableAttr()));

  WeightForms forms(getOperation(), variables);
  SmallVector<Layout> layouts;
  // The last bucket of each class of weights.
  std::map<std::array<bool, 3>, size_t> open;
  for (VariableOp sum : sums) {
    VariableOp weight = findWeight(sum, variables);
    if (!weight)
      continue;
    std::array<bool, 3> kind = {};
    if (!ranks.empty())
      kind = {isDecayed(weight, decayBiasesAndNorms),
              forms.isReadInFP32(weight), forms.getHalfCopy(weight) != nullptr};
    auto [last, isNew] = open.try_emplace(kind);
    if (isNew || layouts[last->second].size + sum.getType().getNumElements() >
                     bucketBytes / int64_t{sizeof(float)}) {
      last->second = layouts.size();
      layouts.emplace_back();
    }
    layouts[last->second].append(sum, getAlignment());
  }
  return layouts;
}

static VariableOp addBucket(BucketBuilder &buckets, const Twine &label,
                            const Layout &layout) {
  VariableOp first = layout.members.front().first;
  VariableOp bucket = buckets.addBucket(Role::Accumulator, label, layout.size,
                                        first.getType().getElementType());
  for (auto [member, start] : layout.members)
    buckets.placeWithin(member, bucket, start);
  return bucket;
}

static void sumBy(CollectiveKind kind, VariableOp bucket) {
  bucket->setAttr(attr::summedBy,
                  StringAttr::get(bucket.getContext(), stringifyEnum(kind)));
}

/// By the symbol of the variable that each travels for.
using Twins = DenseMap<StringAttr, VariableOp>;

/// Makes each write of a variable in `entries` write its twin too.
static void writeTwins(ArrayRef<func::FuncOp> entries, const Twins &twins) {
  for (func::FuncOp entry : entries) {
    for (WriteOp write : llvm::to_vector(entry.getOps<WriteOp>())) {
      VariableOp twin = twins.lookup(write.getVariableAttr().getAttr());
      if (!twin)
        continue;
      TensorBuilder b(write);
      b.setInsertionPointAfter(write);
      b.write(twin,
              cast(b.wrap(write.getValue()), twin.getType().getElementType()));
    }
  }
}

/// Makes `update` read twins in place of their variables, through `restore`.
static void readTwins(func::FuncOp update, const Twins &twins,
                      function_ref<Tensor(Tensor twin, Type type)> restore) {
  for (ReadOp read : llvm::to_vector(update.getOps<ReadOp>())) {
    VariableOp twin = twins.lookup(read.getVariableAttr().getAttr());
    if (!twin)
      continue;
    TensorBuilder b(read);
    read.replaceAllUsesWith(restore(b.read(twin), elementTypeOf(read)).value());
    read.erase();
  }
}

/// What a training graph's own optimizer reads of a batch, such as its rate,
/// becomes a mean over the ranks that had one, or their weights would drift
/// apart. Returns the variables to sum.
static SmallVector<VariableOp>
averageCarried(ModuleOp module, func::FuncOp update, BucketBuilder &buckets) {
  TensorBuilder b(getReturn(update));
  Twins twins;
  SmallVector<VariableOp> sums;
  for (auto carrier : llvm::to_vector(module.getOps<VariableOp>()))
    if (carrier->hasAttr(carriedAttr))
      sums.push_back(twins[carrier.getSymNameAttr()] = buckets.addVariable(
                         Role::Accumulator, carrier.getLabel() + ".wire",
                         carrier.getType().clone(b.getF32Type())));
  if (sums.empty())
    return sums;
  VariableOp senders = sums.emplace_back(buckets.addVariable(
      Role::Accumulator, "senders", RankedTensorType::get({}, b.getF32Type())));
  for (VariableOp sum : sums)
    b.write(sum, b.splat(0, sum.getType()));
  SmallVector<func::FuncOp> batches = getEntries(module, {"accumulate"});
  for (func::FuncOp entry : batches) {
    b.setInsertionPoint(getReturn(entry));
    b.write(senders, b.scalar(1));
  }
  writeTwins(batches, twins);
  readTwins(update, twins, [&](Tensor sum, Type type) {
    return cast(sum / maximum(sum.builder().read(senders), 1.0), type);
  });
  return sums;
}

void BucketGradients::runOnOperation() {
  ModuleOp module = getOperation();
  SmallVector<func::FuncOp> updates = getEntries(module, {"update"});
  if (updates.empty())
    return;
  FailureOr<int64_t> multiple = findSizeMultiple();
  if (failed(multiple))
    return signalPassFailure();
  VariableTable variables(module);
  Layout totals;
  for (VariableOp total : Accumulators(variables).getTotals())
    totals.append(total, getAlignment());
  SmallVector<Layout> layouts = layOutGradients(variables);

  BucketBuilder buckets(module);
  for (VariableOp sum : averageCarried(module, updates.front(), buckets))
    totals.append(sum, getAlignment());
  sumBy(CollectiveKind::AllReduce, addBucket(buckets, "totals", totals));
  Twins twins;
  for (auto [index, layout] : llvm::enumerate(layouts)) {
    layout.size = llvm::alignTo(std::max<int64_t>(layout.size, 1), *multiple);
    std::string label = "bucket" + std::to_string(index);
    VariableOp sent = addBucket(buckets, label, layout);
    if (wire == "bf16") {
      for (VariableOp &sum : llvm::make_first_range(layout.members)) {
        VariableOp twin = twins[sum.getSymNameAttr()] = buckets.addVariable(
            Role::Accumulator, sum.getLabel() + ".wire",
            sum.getType().clone(BFloat16Type::get(&getContext())));
        twin->setAttr(attr::gradient, sum->getAttr(attr::gradient));
        sum = twin;
      }
      sent = addBucket(buckets, label + ".wire", layout);
    }
    sumBy(ranks.empty() ? CollectiveKind::AllReduce
                        : CollectiveKind::ReduceScatter,
          sent);
  }
  writeTwins(getEntries(module, {"accumulate", "update"}), twins);
  readTwins(updates.front(), twins, plannedCast);
}
