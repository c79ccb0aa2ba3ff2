//===- LaunchOrder.cpp - An order that needs less memory ------------------===//

#include "passes/Memory/LaunchOrder.h"

#include "passes/Memory/ScratchPlan.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Operands that wait leave the cache, which costs little beside storing a
/// result that is so many times as large.
static constexpr int64_t leastGrowth = 3;

static bool grows(Operation *product) {
  int64_t held = 0;
  for (Value input : llvm::map_range(product->getOperands(), stripReshapes))
    held += isTemporary(input) ? bytesOf(input.getType()) : 0;
  return bytesOf(product->getResult(0).getType()) >= leastGrowth * held;
}

void demi::deferGradients(func::FuncOp step, const VariableTable &variables) {
  Block &body = step.front();
  auto ops = llvm::to_vector(llvm::make_pointer_range(body));
  DenseSet<Operation *> feedsProduct, deferred;
  for (Operation *op : llvm::reverse(ops)) {
    if (llvm::any_of(op->getUsers(), [&](Operation *user) {
          return user->hasTrait<Product>() || feedsProduct.contains(user);
        }))
      feedsProduct.insert(op);
    else if (op->hasTrait<Product>() && grows(op))
      deferred.insert(op);
  }
  if (deferred.empty())
    return;

  int64_t before = planScratch(step, variables, /*gpu=*/false);
  for (Operation *op : ops) {
    if (!deferred.contains(op) && !isa<WriteOp, func::ReturnOp>(op))
      continue;
    deferred.insert(op->user_begin(), op->user_end());
    op->moveBefore(&body, body.end());
  }
  if (planScratch(step, variables, /*gpu=*/false) < before - before / 50)
    return;
  for (Operation *op : ops)
    op->moveBefore(&body, body.end());
}
