//===- Grouping.cpp - Which roots share a kernel --------------------------===//

#include "passes/Fusion/Grouping.h"

#include "dialects/demi/Ops.h"
#include "passes/Fusion/GPULimits.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <deque>
#include <map>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Roots that are more library calls apart stay apart. Merging them would move
/// backward work into the forward pass, and keep its results alive.
static constexpr int farthestMerge = 2;
/// A larger kernel would run out of registers and of prefetch streams.
static constexpr int largestKernel = 192;
/// Bounds the search for cycles, which keeps grouping linear.
static constexpr size_t longestSearch = 512;

Domain Domain::of(Value root) {
  auto reduction = root.getDefiningOp<BlockReduceOp>();
  if (!reduction)
    return {sizeOf(root)};
  Value input = reduction.getInput();
  if (reduction.reducesRows())
    return {sizeOf(input), shapeOf(input)[1], /*reducesRows=*/true};
  return {sizeOf(input), shapeOf(input)[2], /*reducesRows=*/false,
          typeOf(root).clone(Float32Type::get(root.getContext()))};
}

std::optional<Domain> Domain::join(Domain lhs, Domain rhs, bool gpu) {
  if (lhs.elements < rhs.elements)
    std::swap(lhs, rhs);
  if (lhs.elements > rhs.elements) {
    if (rhs.columns != 0)
      return std::nullopt;
    if (lhs.reducesRows)
      return rhs.elements * lhs.columns == lhs.elements ? std::optional(lhs)
                                                        : std::nullopt;
    // On a GPU, even a launch with nothing to do takes microseconds.
    lhs.hasEpilogue = gpu && lhs.partials && lhs.partials.getDimSize(1) == 1 &&
                      lhs.partials.getNumElements() == rhs.elements;
    return lhs.hasEpilogue ? std::optional(lhs) : std::nullopt;
  }
  if ((lhs.columns && rhs.columns && lhs.columns != rhs.columns) ||
      (lhs.partials && rhs.partials && lhs.partials != rhs.partials))
    return std::nullopt;
  Domain joined{lhs.elements, std::max(lhs.columns, rhs.columns),
                lhs.reducesRows || rhs.reducesRows,
                lhs.partials ? lhs.partials : rhs.partials,
                lhs.hasEpilogue || rhs.hasEpilogue};
  if (gpu && joined.reducesRows && joined.partials &&
      (joined.hasEpilogue || joined.columns > longestRowWithColumnSums))
    return std::nullopt;
  return joined;
}

/// Whether `op` reads each operand at its own position, or at its own row.
static bool keepsOrder(Operation *op) {
  auto broadcast = dyn_cast<BroadcastOp>(op);
  if (!broadcast)
    return op->hasTrait<Pointwise>() || isa<ReshapeOp, BlockReduceOp>(op);
  ArrayRef<int64_t> from = shapeOf(broadcast.getInput());
  const auto *first = llvm::mismatch(from, shapeOf(broadcast)).first;
  return std::all_of(first, from.end(), [](int64_t size) { return size == 1; });
}

namespace {
/// The leaves of a root's tree, and how each is read.
struct Reads {
  struct Ways {
    bool inOrder = false, otherwise = false;
  };

  Reads(Value root, const Roots &roots) : roots(roots) {
    visit(root.getDefiningOp(), /*inOrder=*/true);
  }
  void visit(Operation *op, bool inOrder) {
    inOrder &= keepsOrder(op);
    for (Value operand : op->getOperands()) {
      if (roots.isLeaf(operand))
        (inOrder ? leaves[operand].inOrder : leaves[operand].otherwise) = true;
      else if (visited.insert({operand, inOrder}).second)
        visit(operand.getDefiningOp(), inOrder);
    }
  }

  const Roots &roots;
  llvm::SmallMapVector<Value, Ways, 4> leaves;
  llvm::SmallDenseSet<std::pair<Value, int>> visited;
};

/// In which kernels a reader could get its values in registers.
struct Passing {
  bool withoutEpilogue = false, withEpilogue = false;

  Passing operator&(Passing other) const {
    return {withoutEpilogue && other.withoutEpilogue,
            withEpilogue && other.withEpilogue};
  }
  bool allows(const Domain &domain) const {
    return domain.hasEpilogue ? withEpilogue : withoutEpilogue;
  }
};

struct Group : Launch {
  /// Its first place in the program, and the calls before its last.
  size_t position = 0;
  int epoch = 0, size = 0;
  const void *partition = nullptr;
  DenseMap<Group *, Passing> readers;
  DenseSet<Group *> producers;
  Group *absorbedBy = nullptr;

  Group *leader() {
    return absorbedBy ? absorbedBy = absorbedBy->leader() : this;
  }
  Passing passingTo(Group *reader) const {
    return readers.lookup_or(reader, Passing{true, true});
  }
  void addReader(Group *reader, Passing passing) {
    readers[reader] = passing & passingTo(reader);
    reader->producers.insert(this);
  }
};

class Grouping {
public:
  Grouping(const Roots &roots, bool gpu) : roots(roots), gpu(gpu) {}

  void addRead(ReadOp read) { oldValues[read.getVariableAttr()] = read; }
  void addCall(Operation *call);
  void addRoot(Value root);
  std::vector<Launch> schedule();

private:
  Group &addGroup(ValueRange results);
  Group *find(Value value) const {
    Group *group = groupOf.lookup(value);
    return group ? group->leader() : nullptr;
  }
  Group *findLastReaderOfOverwritten(Value root) const;
  void tryMerge(Group *kept, Group *other);

  const Roots &roots;
  bool gpu;
  std::deque<Group> groups;
  DenseMap<Value, Group *> groupOf;
  /// By a tensor, or by the group that makes it.
  DenseMap<const void *, Group *> lastReader;
  /// By the variable's symbol.
  DenseMap<Attribute, Value> oldValues;
  int epoch = 0;
};
} // namespace

/// Whether `to` depends on `from` through a third group, or may.
static bool hasDetour(Group *from, Group *to) {
  llvm::SmallSetVector<Group *, 16> reached;
  reached.insert(from);
  for (size_t next = 0; next < reached.size(); ++next) {
    if (reached.size() + reached[next]->readers.size() > longestSearch)
      return true;
    for (Group *reader : reached[next]->readers.keys()) {
      if (reader != to)
        reached.insert(reader);
      else if (next > 0)
        return true;
    }
  }
  return false;
}

void Grouping::tryMerge(Group *kept, Group *other) {
  if (kept == other || other->call || kept->partition != other->partition ||
      epoch - other->epoch > farthestMerge ||
      kept->size + other->size > largestKernel)
    return;
  std::optional<Domain> domain = Domain::join(kept->domain, other->domain, gpu);
  if (!domain ||
      !(kept->passingTo(other) & other->passingTo(kept)).allows(*domain) ||
      hasDetour(kept, other) || hasDetour(other, kept))
    return;

  other->absorbedBy = kept;
  kept->domain = *domain;
  kept->size += other->size;
  kept->position = std::min(kept->position, other->position);
  kept->roots.append(other->roots);
  if (Group *reader = lastReader.lookup(other))
    lastReader.try_emplace(kept, reader);
  for (auto [reader, passing] : other->readers) {
    reader->producers.erase(other);
    if (reader != kept)
      kept->addReader(reader, passing);
  }
  for (Group *producer : other->producers) {
    if (producer != kept)
      producer->addReader(kept, producer->passingTo(other));
    producer->readers.erase(other);
  }
}

Group &Grouping::addGroup(ValueRange results) {
  Group &group = groups.emplace_back();
  group.position = groups.size();
  group.epoch = epoch;
  for (Value result : results)
    groupOf[result] = &group;
  return group;
}

void Grouping::addCall(Operation *call) {
  Group &group = addGroup(call->getResults());
  group.call = call;
  ++epoch;
  for (Value operand : call->getOperands()) {
    // A root may itself be a reshape.
    while (!roots.isLeaf(operand))
      operand = operand.getDefiningOp()->getOperand(0);
    if (Group *producer = find(operand))
      producer->addReader(&group, Passing());
  }
}

/// For a `leaf` that `root` reads in order.
static Passing findPassing(Value leaf, Value root) {
  return {.withoutEpilogue = !Domain::of(leaf).partials,
          .withEpilogue = sizeOf(leaf) == sizeOf(root) &&
                          !root.getDefiningOp<BlockReduceOp>()};
}

Group *Grouping::findLastReaderOfOverwritten(Value root) const {
  for (Operation *user : root.getUsers())
    if (auto write = dyn_cast<WriteOp>(user))
      if (Value old = oldValues.lookup(write.getVariableAttr()))
        return lastReader.lookup(old.getAsOpaquePointer());
  return nullptr;
}

void Grouping::addRoot(Value root) {
  Reads reads(root, roots);
  Group &group = addGroup(root);
  group.roots = {root};
  group.domain = Domain::of(root);
  group.partition = roots.getPartition(root);
  group.size = static_cast<int>(1 + reads.visited.size() + reads.leaves.size());

  SmallVector<Group *> producers, siblings;
  for (auto [leaf, ways] : reads.leaves) {
    Group *producer = find(leaf);
    if (producer) {
      producer->addReader(&group,
                          ways.otherwise ? Passing() : findPassing(leaf, root));
      producers.push_back(producer);
    }
    if (!ways.inOrder || sizeOf(leaf) != group.domain.elements)
      continue;
    const void *key = producer ? producer : leaf.getAsOpaquePointer();
    if (Group *sibling = std::exchange(lastReader[key], &group))
      siblings.push_back(sibling);
  }
  // Clearing a tensor costs least while it is in the cache.
  if (reads.leaves.empty() && sizeOf(root) > 1)
    if (Group *reader = findLastReaderOfOverwritten(root))
      siblings.push_back(reader);
  // The latest first, since an earlier one may reach the root through it.
  llvm::stable_sort(producers, [](Group *lhs, Group *rhs) {
    return lhs->position > rhs->position;
  });
  for (Group *candidate : llvm::concat<Group *>(producers, siblings, producers))
    tryMerge(&group, candidate->leader());
}

std::vector<Launch> Grouping::schedule() {
  std::map<size_t, Group *> ready;
  for (Group &group : groups)
    if (!group.absorbedBy && group.producers.empty())
      ready[group.position] = &group;
  std::vector<Launch> launches;
  while (!ready.empty()) {
    Group *group = ready.extract(ready.begin()).mapped();
    llvm::sort(group->roots, [](Value lhs, Value rhs) {
      return lhs.getDefiningOp()->isBeforeInBlock(rhs.getDefiningOp());
    });
    launches.push_back(static_cast<Launch &>(*group));
    for (Group *reader : group->readers.keys()) {
      reader->producers.erase(group);
      if (reader->producers.empty())
        ready[reader->position] = reader;
    }
  }
  return launches;
}

std::vector<Launch> demi::groupIntoLaunches(func::FuncOp function,
                                            const Roots &roots, bool gpu) {
  Grouping grouping(roots, gpu);
  for (Operation &op : function.front()) {
    if (auto read = dyn_cast<ReadOp>(op))
      grouping.addRead(read);
    else if (op.hasTrait<LibraryCall>())
      grouping.addCall(&op);
    else if (op.getNumResults() == 1 && roots.contains(op.getResult(0)))
      grouping.addRoot(op.getResult(0));
  }
  return grouping.schedule();
}
