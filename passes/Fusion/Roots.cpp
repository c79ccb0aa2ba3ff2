//===- Roots.cpp - The values worth computing only once -------------------===//

#include "passes/Fusion/Roots.h"

#include "dialects/demi/Annotations.h"
#include "dialects/demi/Ops.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// The arithmetic that may be repeated to save a store and a load, where a
/// simple op costs 1. A GPU has far more of it to spare for each byte.
static constexpr int cpuCheapCost = 4, gpuCheapCost = 16;
/// Bounds the size of kernels, and the depth of every walk over a tree.
static constexpr int largestTree = 48;
/// Each is a parameter of the kernel, and a GPU takes at most 512.
static constexpr size_t mostLeaves = 128;

static bool isInMemory(Value value) {
  Operation *op = value.getDefiningOp();
  return !op || isa<ReadOp>(op) || op->hasTrait<LibraryCall>() ||
         (isa<ConstantOp>(op) && !getSplatValue(value));
}

/// Storing the operand of such an op is never worse than storing its result.
static bool isTransparent(Operation *op) {
  auto cast = dyn_cast<CastOp>(op);
  return isa<ReshapeOp, TransposeOp, BroadcastOp>(op) ||
         (cast && isHalf(cast.getInput()) && elementTypeOf(cast).isF32());
}

/// Whether `op` is work of its node's own, and not only a way to read or write.
static bool computes(Operation *op) {
  if (auto cast = dyn_cast<CastOp>(op))
    return !cast.getPlanned();
  return op->hasTrait<Pointwise>() ||
         isa<BlockReduceOp, RandomOp, GatherOp, ConcatOp>(op);
}

static StringAttr nodeOf(Operation *op) {
  return SourceNode::at(op->getLoc()).name;
}

static int costOf(Operation *op) {
  constexpr int costly = cpuCheapCost + 1;
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    using enum UnaryKind;
    return llvm::is_contained({Neg, Abs, Relu, Not}, unary.getKind()) ? 1
                                                                      : costly;
  }
  if (auto binary = dyn_cast<BinaryOp>(op)) {
    using enum BinaryKind;
    return llvm::is_contained({Div, Pow}, binary.getKind()) ? costly : 1;
  }
  if (auto cast = dyn_cast<CastOp>(op))
    return cast.getPlanned() ? 0 : 1;
  if (isa<RandomOp, ConcatOp>(op))
    return costly;
  return isa<CompareOp, SelectOp, PadOp>(op) ? 1 : 0;
}

bool Roots::isLeaf(Value value) const {
  return contains(value) || isInMemory(value);
}

const void *Roots::getPartition(Value root) const {
  Operation *op = root.getDefiningOp();
  if (separation == Separation::Ops || op->hasAttr(standaloneCast))
    return op;
  if (separation == Separation::None)
    return nullptr;
  while (!computes(op) && op->getNumOperands() > 0 &&
         !isLeaf(op->getOperand(0)))
    op = op->getOperand(0).getDefiningOp();
  return nodeOf(op).getAsOpaquePointer();
}

/// Makes a root of what `node` reads through `operand`, if another computes it.
void Roots::separateFromNode(Value operand, StringAttr node) {
  while (!isLeaf(operand)) {
    Operation *op = operand.getDefiningOp(), *maker = op;
    // What is stored is the narrower side of a cast.
    if (isa<CastOp>(op) && !computes(op) && isHalf(operand))
      if (Value wide = stripReshapes(op->getOperand(0)); !isLeaf(wide))
        maker = wide.getDefiningOp();
    if (computes(maker) && nodeOf(maker) != node)
      roots.insert(operand);
    if (computes(maker) || op->getNumOperands() == 0)
      return;
    operand = op->getOperand(0);
  }
}

void Roots::require(OpOperand &use) {
  Value value = stripReshapes(use.get());
  Operation *producer = value.getDefiningOp();
  bool isComputed = producer && !isa<ReadOp, ConstantOp>(producer);
  if (isInMemory(value) &&
      (isComputed || use.getOwner()->hasTrait<LibraryCall>()))
    return;
  if (!isComputed) {
    OpBuilder b(use.getOwner());
    value = b.create<ReshapeOp>(value.getLoc(), use.get().getType(), value);
    use.set(value);
  }
  roots.insert(value);
  required.insert(value);
}

namespace {
/// What it takes to compute a value from the leaves.
struct Tree {
  int size = 1, cost = 0;
  llvm::SmallSetVector<Value, 2> leaves = {};

  bool isCheaperThanStoring(Value value, int cheapCost) const {
    if (cost == 0 && llvm::all_of(leaves, isInMemory))
      return true;
    int64_t loaded = 0, stored = bytesOf(value.getType());
    for (Value leaf : leaves)
      loaded += bytesOf(leaf.getType());
    // The slack is for biases and the like, which stay in the cache.
    return cost <= cheapCost && loaded <= stored + stored / 2;
  }
};
} // namespace

void Roots::chooseOthers(Block &body, int cheapCost) {
  // Read by several ops, and read under a broadcast.
  DenseSet<Value> shared, repeated;
  for (Operation &op : llvm::reverse(body)) {
    if (op.getNumResults() != 1)
      continue;
    Value value = op.getResult(0);
    if (!llvm::all_equal(value.getUsers()))
      shared.insert(value);
    if (isa<BroadcastOp>(op))
      repeated.insert(op.getOperand(0));
    if (!isTransparent(&op) || contains(value))
      continue;
    for (DenseSet<Value> *values : {&shared, &repeated})
      if (values->erase(value))
        values->insert(op.getOperand(0));
  }

  DenseMap<Value, Tree> trees;
  auto grow = [&](Operation &op) {
    Tree tree{.cost = costOf(&op)};
    for (Value operand :
         llvm::SmallSetVector<Value, 4>(llvm::from_range, op.getOperands())) {
      if (isLeaf(operand)) {
        tree.leaves.insert(operand);
        continue;
      }
      const Tree &below = trees.at(operand);
      tree.size += below.size;
      tree.cost += below.cost;
      tree.leaves.insert_range(below.leaves);
    }
    return tree;
  };
  for (Operation &op : body) {
    if (op.getNumResults() == 0 || isInMemory(op.getResult(0)))
      continue;
    Tree tree = grow(op);
    if (tree.leaves.size() > mostLeaves) {
      roots.insert_range(llvm::make_filter_range(
          op.getOperands(), [&](Value operand) { return !isLeaf(operand); }));
      tree = grow(op);
    }
    Value value = op.getResult(0);
    if (isa<BlockReduceOp>(op) ||
        (tree.size > largestTree && !isa<BroadcastOp>(op)) ||
        (repeated.contains(value) && tree.cost > 0) ||
        (shared.contains(value) &&
         !tree.isCheaperThanStoring(value, cheapCost)))
      roots.insert(value);
    else
      trees[value] = std::move(tree);
  }
}

Roots::Roots(func::FuncOp function, bool gpu, Separation separation)
    : separation(separation) {
  for (Operation &op : function.front()) {
    if (op.hasTrait<LibraryCall>() || isa<WriteOp, func::ReturnOp>(op)) {
      for (OpOperand &use : op.getOpOperands())
        require(use);
    } else if (op.hasAttr(standaloneCast)) {
      Value input = stripReshapes(op.getOperand(0));
      if (!isInMemory(input) && !getSplatValue(input))
        roots.insert(input);
      roots.insert(op.getResult(0));
    } else if (separation == Separation::Nodes && computes(&op)) {
      for (Value operand : op.getOperands())
        separateFromNode(operand, nodeOf(&op));
    } else if (separation == Separation::Ops && op.hasTrait<Pointwise>() &&
               isFloat(op.getResult(0)) && SourceNode::at(op.getLoc())) {
      roots.insert(op.getResult(0));
      required.insert(op.getResult(0));
    }
  }
  chooseOthers(function.front(), gpu ? gpuCheapCost : cpuCheapCost);
}
