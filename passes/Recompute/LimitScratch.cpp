//===- LimitScratch.cpp - The cheapest plan that fits ---------------------===//

#include "passes/Entry.h"
#include "passes/Memory/ScratchPlan.h"
#include "passes/Recompute/Checkpoints.h"
#include "passes/Recompute/Passes.h"

#include "mlir/IR/OwningOpRef.h"

namespace demi {
#define GEN_PASS_DEF_LIMITSCRATCH
#include "passes/Recompute/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// So many of the plans with the least estimates may prove to be the smallest.
static constexpr size_t closeRivals = 4;

/// A number in (0, `last`] that fits while the one before does not, given that
/// 0 does not and `last` does. Those between need not be in order.
static size_t bisect(size_t last, function_ref<bool(size_t)> fits) {
  size_t first = 0;
  while (last - first > 1) {
    size_t middle = (first + last) / 2;
    (fits(middle) ? last : first) = middle;
  }
  return last;
}

namespace {
class Search {
public:
  Search(func::FuncOp entry, const VariableTable &variables, int64_t limit,
         bool gpu)
      : entry(entry), variables(variables), limit(limit), gpu(gpu),
        forward(entry, variables), checkpoints(forward, Costs(gpu)) {}

  void run() { applyPlan(choose(), forward); }

private:
  /// The scratch that the entry would need, by trying on a copy.
  int64_t measure(const CheckpointPlan &plan);
  bool fits(const CheckpointPlan &plan) { return measure(plan) <= limit; }
  CheckpointPlan blend(const CheckpointPlan &tooLarge,
                       const CheckpointPlan &fitting);
  CheckpointPlan choose();

  func::FuncOp entry;
  const VariableTable &variables;
  int64_t limit;
  bool gpu;
  ForwardPass forward;
  Checkpoints checkpoints;
};
} // namespace

int64_t Search::measure(const CheckpointPlan &plan) {
  OwningOpRef<func::FuncOp> copy = entry.clone();
  ForwardPass copied(*copy, variables);
  applyPlan(plan, copied);
  return planScratch(*copy, variables, gpu);
}

/// Follows `fitting` only in as many early layers as it must. Their values
/// would be kept the longest.
CheckpointPlan Search::blend(const CheckpointPlan &tooLarge,
                             const CheckpointPlan &fitting) {
  CheckpointPlan differs = tooLarge;
  differs ^= fitting;
  auto changes = llvm::to_vector(differs.set_bits());
  auto change = [&](size_t count) {
    CheckpointPlan plan = tooLarge;
    for (unsigned number : ArrayRef(changes).take_front(count))
      plan.flip(number);
    return plan;
  };
  CheckpointPlan blended = change(bisect(
      changes.size(), [&](size_t count) { return fits(change(count)); }));
  return checkpoints.costOf(blended) < checkpoints.costOf(fitting) ? blended
                                                                   : fitting;
}

// The plans do not depend on the limit, so the size of the smallest is a limit
// that can be met.
CheckpointPlan Search::choose() {
  CheckpointPlan nothing(forward.getRecipes().size());
  int64_t least = measure(nothing);
  if (least <= limit)
    return nothing;
  std::vector<CheckpointPlan> plans = checkpoints.listPlans();
  size_t smallest = 0;
  for (size_t rival = plans.size() - 1;
       least > limit && rival > 0 && rival + closeRivals >= plans.size();
       --rival) {
    if (int64_t bytes = measure(plans[rival]); bytes < least) {
      least = bytes;
      smallest = rival;
    }
  }
  if (least > limit)
    return plans[smallest];
  size_t first = bisect(smallest, [&](size_t i) { return fits(plans[i]); });
  return blend(plans[first - 1], plans[first]);
}

namespace {
struct LimitScratch : demi::impl::LimitScratchBase<LimitScratch> {
  using Base::Base;

  void runOnOperation() override {
    VariableTable variables(getOperation());
    for (func::FuncOp entry :
         getEntries(getOperation(), {"train", "accumulate"}))
      Search(entry, variables, bytes, gpu).run();
  }
};
} // namespace
