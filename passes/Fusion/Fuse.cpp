//===- Fuse.cpp - From groups of roots to fusion ops ----------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Fusion/Grouping.h"
#include "passes/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace demi {
#define GEN_PASS_DEF_FUSE
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// A kernel must see one variable as one buffer, to update it in place.
static void mergeReads(func::FuncOp function) {
  DenseMap<Attribute, Value> first;
  for (auto read : function.getOps<ReadOp>())
    if (auto [entry, isNew] = first.try_emplace(read.getVariableAttr(), read);
        !isNew)
      read.replaceAllUsesWith(entry->second);
}

namespace {
/// Copies the trees of a kernel's roots into a body that computes in FP32.
class BodyBuilder {
public:
  BodyBuilder(MLIRContext *context, const Roots &roots,
              const DenseSet<Value> &stored)
      : b(UnknownLoc::get(context), context), roots(roots), stored(stored) {
    b.setInsertionPointToEnd(body.get());
  }

  /// Builds the kernel before `place`, and notes the results that replace
  /// roots.
  FusionOp build(const Launch &launch, Operation *place,
                 IRMapping &replacements);

private:
  Tensor widen(Tensor x) {
    return isHalf(x) ? plannedCast(x, b.getF32Type()) : x;
  }
  Tensor get(Value value);
  Tensor copy(Operation *op);

  TensorBuilder b;
  const Roots &roots;
  const DenseSet<Value> &stored;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  SmallVector<Value> inputs;
  DenseMap<Value, Tensor> copies;
};
} // namespace

Tensor BodyBuilder::get(Value value) {
  if (Tensor known = copies.lookup(value))
    return known;
  Tensor made;
  if (roots.isLeaf(value)) {
    inputs.push_back(value);
    b.setLoc(b.getUnknownLoc());
    made = widen(b.wrap(body->addArgument(value.getType(), b.getLoc())));
  } else {
    made = copy(value.getDefiningOp());
  }
  return copies[value] = made;
}

Tensor BodyBuilder::copy(Operation *op) {
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return get(operand).value(); });
  b.setLoc(op->getLoc());
  Value result = op->getResult(0);
  RankedTensorType wide =
      isHalf(result) ? typeOf(result).clone(b.getF32Type()) : typeOf(result);
  if (auto conversion = dyn_cast<CastOp>(op)) {
    Tensor x = cast(b.wrap(operands[0]), wide.getElementType());
    return conversion.getPlanned() ? x : widen(cast(x, elementTypeOf(result)));
  }
  if (isa<ConstantOp>(op) && isHalf(result))
    return b.splat(*getSplatValue(result), wide);
  Operation *clone = b.clone(*op);
  clone->setOperands(operands);
  clone->setDiscardableAttrs(b.getDictionaryAttr({}));
  clone->getResult(0).setType(wide);
  return b.wrap(clone->getResult(0));
}

FusionOp BodyBuilder::build(const Launch &launch, Operation *place,
                            IRMapping &replacements) {
  SmallVector<Value> replaced, results;
  for (Value root : launch.roots) {
    Tensor value = copy(root.getDefiningOp());
    if (stored.contains(root)) {
      replaced.push_back(root);
      results.push_back(value = plannedCast(value, elementTypeOf(root)));
    }
    // Readers in this kernel see what readers of memory will.
    copies[root] = widen(value);
  }
  b.create<YieldOp>(results);
  eraseDeadOps(*body);

  const Domain &domain = launch.domain;
  int64_t columns = domain.columns ? domain.columns : domain.elements;
  Schedule schedule = domain.reducesRows ? Schedule::Row
                      : domain.partials  ? Schedule::Column
                                         : Schedule::Map;
  b.setInsertionPoint(place);
  auto fusion = b.create<FusionOp>(ValueRange(results).getTypes(), schedule,
                                   domain.elements / columns, columns, inputs);
  fusion.getBody().push_back(body.release());
  // What backward computes again, a kernel that has both needs only once.
  IRRewriter rewriter(b.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, fusion);
  replacements.map(replaced, fusion.getResults());
  return fusion;
}

/// The roots that something outside their own kernel reads.
static DenseSet<Value> findStored(ArrayRef<Launch> launches,
                                  const Roots &roots) {
  DenseSet<Value> stored;
  for (const Launch &launch : launches) {
    llvm::SmallSetVector<Value, 32> members(llvm::from_range, launch.roots);
    for (size_t next = 0; next < members.size(); ++next) {
      // A kernel finds its column sums among its results.
      if (roots.isRequired(members[next]) || Domain::of(members[next]).partials)
        stored.insert(members[next]);
      for (Value operand : members[next].getDefiningOp()->getOperands()) {
        if (!roots.isLeaf(operand))
          members.insert(operand);
        else if (!members.contains(operand))
          stored.insert(operand);
      }
    }
  }
  return stored;
}

/// Puts `launches` in order, each after the reads, constants and reshapes that
/// it is the first to need, and then the writes.
static void reorder(Block &body, SmallVector<Operation *> launches) {
  llvm::append_range(
      launches, llvm::map_range(body.getOps<WriteOp>(),
                                [](WriteOp op) { return op.getOperation(); }));
  launches.push_back(body.getTerminator());
  DenseSet<Operation *> placed;
  auto place = [&](auto &self, Operation *op) -> void {
    if (!op || !placed.insert(op).second)
      return;
    for (Value operand : op->getOperands())
      self(self, operand.getDefiningOp());
    op->moveBefore(&body, body.end());
  };
  for (Operation *op : launches)
    place(place, op);
}

namespace {
struct Fuse : demi::impl::FuseBase<Fuse> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    mergeReads(function);
    eraseDeadOps(function);
    Roots roots(function, gpu,
                isolate         ? Separation::Ops
                : separateNodes ? Separation::Nodes
                                : Separation::None);
    std::vector<Launch> launches = groupIntoLaunches(function, roots, gpu);
    DenseSet<Value> stored = findStored(launches, roots);

    IRMapping replacements;
    SmallVector<Operation *> ops;
    for (const Launch &launch : launches)
      ops.push_back(
          launch.call ? launch.call
                      : BodyBuilder(&getContext(), roots, stored)
                            .build(launch, getReturn(function), replacements));
    for (auto [root, result] : replacements.getValueMap())
      Value(root).replaceAllUsesWith(result);
    eraseDeadOps(function);
    reorder(function.front(), std::move(ops));
  }
};
} // namespace
