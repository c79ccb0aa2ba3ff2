//===- Kernels.cpp - Changing what a kernel reads and stores --------------===//

#include "passes/Recompute/Kernels.h"

#include "passes/Entry.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static Operation *getYield(FusionOp kernel) {
  return kernel.getBody().front().getTerminator();
}

/// Replaces `kernel` by one that yields `values`, among which are all that are
/// in use.
static FusionOp setResults(FusionOp kernel, ArrayRef<Value> values) {
  OperationState state(kernel.getLoc(), kernel->getName(), kernel.getInputs(),
                       ValueRange(values).getTypes(),
                       kernel->getAttrDictionary().getValue());
  Operation *yield = getYield(kernel);
  state.addRegion()->takeBody(kernel.getBody());
  auto changed = cast<FusionOp>(OpBuilder(kernel).create(state));
  // The results keep their order, and two may yield one value.
  const Value *next = values.begin();
  for (auto [result, value] :
       llvm::zip_equal(kernel.getResults(), yield->getOperands())) {
    if (result.use_empty())
      continue;
    next = std::find(next, values.end(), value);
    result.replaceAllUsesWith(changed.getResult(next++ - values.begin()));
  }
  yield->setOperands(values);
  kernel.erase();
  return changed;
}

void demi::storeRowStatistics(FusionOp kernel) {
  SmallVector<Value> values(getYield(kernel)->getOperands());
  DenseSet<Value> statistics;
  for (Operation &op : kernel.getBody().front().without_terminator()) {
    auto reduction = dyn_cast<BlockReduceOp>(op);
    if (reduction ? !reduction.reducesRows()
                  : llvm::none_of(op.getOperands(), [&](Value operand) {
                      return statistics.contains(operand);
                    }))
      continue;
    if (sizeOf(op.getResult(0)) == static_cast<int64_t>(kernel.getRows()))
      statistics.insert(op.getResult(0));
    else if (Value spread = stripReshapes(op.getOperand(0));
             isa<BroadcastOp>(op) && !llvm::is_contained(values, spread))
      values.push_back(spread);
  }
  if (values.size() > kernel.getNumResults())
    setResults(kernel, values);
}

void demi::dropUnusedInputs(FusionOp kernel) {
  Block &body = kernel.getBody().front();
  eraseDeadOps(body);
  BitVector unused(body.getNumArguments());
  for (BlockArgument input : body.getArguments())
    unused[input.getArgNumber()] = input.use_empty();
  body.eraseArguments(unused);
  kernel->eraseOperands(unused);
}

void demi::dropUnusedResults(Block &entry) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(entry))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    auto kernel = dyn_cast<FusionOp>(op);
    if (!kernel)
      continue;
    SmallVector<Value> values;
    for (auto [result, value] :
         llvm::zip_equal(op.getResults(), getYield(kernel)->getOperands())) {
      // A kernel finds its column sums among its results.
      auto sum = value.getDefiningOp<BlockReduceOp>();
      if (!result.use_empty() || (sum && !sum.reducesRows()))
        values.push_back(value);
    }
    if (values.size() < op.getNumResults())
      dropUnusedInputs(setResults(kernel, values));
  }
}
