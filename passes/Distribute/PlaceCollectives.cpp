//===- PlaceCollectives.cpp - Exchanges, as early as they can start -------===//

#include "passes/Distribute/Buckets.h"
#include "passes/Distribute/Passes.h"
#include "passes/Entry.h"

namespace demi {
#define GEN_PASS_DEF_PLACECOLLECTIVES
#include "passes/Distribute/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
/// When an entry is done with each bucket, by the plan of its memory.
class Timeline {
public:
  Timeline(func::FuncOp entry, const VariableTable &variables);

  /// How many of the entry's ops must come before a collective on `bucket`.
  size_t getEnd(FlatSymbolRefAttr bucket) const { return ends.lookup(bucket); }
  /// Adds a collective as early as it can go, but after those added before.
  void append(CollectiveKind kind, FlatSymbolRefAttr source,
              FlatSymbolRefAttr bucket);

private:
  SmallVector<Operation *> ops;
  DenseMap<Attribute, size_t> ends;
  size_t next = 0;
};
} // namespace

/// A variable's symbol, an offset in the scratch arena, or null for an input.
static Attribute findHome(Value value) {
  auto result = dyn_cast<OpResult>(stripReshapes(value));
  if (!result)
    return nullptr;
  if (auto read = dyn_cast<ReadOp>(result.getOwner()))
    return read.getVariableAttr();
  auto homes = result.getOwner()->getAttrOfType<ArrayAttr>(attr::buffers);
  return homes ? homes[result.getResultNumber()] : nullptr;
}

static bool isCopy(WriteOp write) {
  return findHome(write.getValue()) != write.getVariableAttr();
}

/// A write that could not be planned in place is a copy at the entry's end,
/// where it would hold its whole bucket back. On a GPU each bias has one.
static void hoistCopies(func::FuncOp entry, const VariableTable &variables) {
  DenseMap<Attribute, Operation *> lastReaders;
  for (Operation &op : entry.front())
    if (op.hasAttr(attr::buffers))
      for (Value operand : op.getOperands())
        lastReaders[findHome(operand)] = &op;
  for (WriteOp write : llvm::to_vector(entry.getOps<WriteOp>())) {
    Operation *after = stripReshapes(write.getValue()).getDefiningOp();
    if (!after || !isCopy(write) ||
        !getBucket(variables.lookup(write.getVariableAttr())))
      continue;
    if (Operation *reader = lastReaders.lookup(write.getVariableAttr());
        reader && after->isBeforeInBlock(reader))
      after = reader;
    // With it go the reshapes that it needs.
    for (Operation *op = write; after->isBeforeInBlock(op);) {
      op->moveAfter(after);
      op = op->getOperand(0).getDefiningOp();
      if (!isa<ReshapeOp>(op))
        break;
    }
  }
}

Timeline::Timeline(func::FuncOp entry, const VariableTable &variables) {
  auto touch = [&](Attribute home) {
    if (auto symbol = dyn_cast_if_present<FlatSymbolRefAttr>(home))
      if (FlatSymbolRefAttr bucket = getBucket(variables.lookup(symbol)))
        ends[bucket] = ops.size();
  };
  for (Operation &op : entry.front()) {
    ops.push_back(&op);
    if (op.hasAttr(attr::buffers)) {
      for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
        touch(findHome(value));
    } else if (auto write = dyn_cast<WriteOp>(op); write && isCopy(write)) {
      touch(findHome(write.getValue()));
      touch(write.getVariableAttr());
    }
  }
}

void Timeline::append(CollectiveKind kind, FlatSymbolRefAttr source,
                      FlatSymbolRefAttr bucket) {
  next = std::max(next, getEnd(bucket));
  OpBuilder b(ops[next]);
  b.create<CollectiveOp>(b.getUnknownLoc(), kind, source.getValue(),
                         bucket.getValue());
}

static void sumBuckets(ModuleOp module, const VariableTable &variables) {
  SmallVector<std::pair<FlatSymbolRefAttr, CollectiveKind>> sums;
  for (auto bucket : module.getOps<VariableOp>())
    if (auto name = bucket->getAttrOfType<StringAttr>(attr::summedBy))
      if (std::optional kind = symbolizeCollectiveKind(name))
        sums.emplace_back(FlatSymbolRefAttr::get(bucket), *kind);
  for (auto [index, entry] :
       llvm::enumerate(getEntries(module, {"accumulate"}))) {
    hoistCopies(entry, variables);
    Timeline timeline(entry, variables);
    if (index == 0)
      llvm::stable_sort(sums, [&](const auto &lhs, const auto &rhs) {
        return timeline.getEnd(lhs.first) < timeline.getEnd(rhs.first);
      });
    for (auto [bucket, kind] : sums)
      timeline.append(kind, bucket, bucket);
  }
}

static void gatherParts(func::FuncOp entry, const VariableTable &variables) {
  SmallVector<VariableOp> parts;
  for (auto write : entry.getOps<WriteOp>())
    if (VariableOp variable = variables.lookup(write.getVariableAttr());
        variable->hasAttr(attr::perRank))
      parts.push_back(variable);
  Timeline timeline(entry, variables);
  llvm::stable_sort(parts, [&](VariableOp lhs, VariableOp rhs) {
    return timeline.getEnd(getBucket(lhs)) < timeline.getEnd(getBucket(rhs));
  });
  for (VariableOp part : parts)
    timeline.append(CollectiveKind::AllGather, FlatSymbolRefAttr::get(part),
                    getBucket(part));
}

namespace {
struct PlaceCollectives : demi::impl::PlaceCollectivesBase<PlaceCollectives> {
  void runOnOperation() override {
    VariableTable variables(getOperation());
    sumBuckets(getOperation(), variables);
    for (auto entry : getOperation().getOps<func::FuncOp>())
      if (getRanks(entry) > 1)
        gatherParts(entry, variables);
  }
};
} // namespace
