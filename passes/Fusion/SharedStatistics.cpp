//===- SharedStatistics.cpp - A row's statistics, computed once -----------===//

#include "passes/Fusion/SharedStatistics.h"

#include "dialects/demi/Ops.h"

#include <unordered_map>

using namespace mlir;
using namespace demi::ir;

/// The statistics of shorter rows would take much of the room of the rows.
static constexpr int64_t shortestRow = 16;

namespace {
/// Finds the first of the ops that compute one value, without merging them.
class ValueNumbering {
public:
  /// `op` has one result, and comes after all that were added before.
  Value add(Operation *op) {
    using enum OperationEquivalence::Flags;
    auto flags = IgnoreLocations | IgnoreDiscardableAttrs;
    auto &similar = ops[OperationEquivalence::computeHash(
        op, [&](Value operand) { return hash_value(getFirst(operand)); },
        OperationEquivalence::ignoreHashValue, flags)];
    auto areEqual = [&](Value lhs, Value rhs) {
      return success(getFirst(lhs) == getFirst(rhs));
    };
    for (Operation *other : similar)
      if (OperationEquivalence::isEquivalentTo(
              op, other, areEqual, /*markEquivalent=*/nullptr, flags))
        return firsts[op->getResult(0)] = other->getResult(0);
    similar.push_back(op);
    return op->getResult(0);
  }

private:
  Value getFirst(Value value) const { return firsts.lookup_or(value, value); }

  std::unordered_map<size_t, SmallVector<Operation *, 1>> ops;
  DenseMap<Value, Value> firsts;
};
} // namespace

static bool reducesLongRows(Operation *op) {
  auto reduction = dyn_cast<ReduceOp>(op);
  return reduction && !shapeOf(reduction).empty() &&
         shapeOf(reduction).back() == 1 &&
         shapeOf(reduction.getInput()).back() >= shortestRow;
}

void demi::shareRowStatistics(Block &body) {
  ValueNumbering numbering;
  DenseSet<Value> statistics;
  auto followsFromStatistics = [&](Operation *op) {
    auto isStatistic = [&](Value value) { return statistics.contains(value); };
    return (op->hasTrait<Pointwise>() || isa<ReshapeOp>(op)) &&
           llvm::any_of(op->getOperands(), isStatistic) &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             return isStatistic(operand) || getSplatValue(operand);
           });
  };
  for (Operation &op : body) {
    if (op.getNumResults() != 1 || op.hasTrait<LibraryCall>())
      continue;
    Value first = numbering.add(&op);
    if (!reducesLongRows(&op) && !followsFromStatistics(&op))
      continue;
    statistics.insert(first);
    if (first != op.getResult(0))
      op.getResult(0).replaceAllUsesWith(first);
  }
}
