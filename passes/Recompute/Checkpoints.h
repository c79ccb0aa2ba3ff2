//===- Checkpoints.h - Plans that repeat forward launches -------*- C++ -*-===//

#ifndef DEMI_PASSES_RECOMPUTE_CHECKPOINTS_H
#define DEMI_PASSES_RECOMPUTE_CHECKPOINTS_H

#include "passes/Recompute/Costs.h"

#include "llvm/ADT/BitVector.h"

namespace demi {

/// For each recipe of a `ForwardPass`, whether backward follows it in a launch
/// of its own, just before the first that needs a result.
using CheckpointPlan = llvm::BitVector;

class Checkpoints {
public:
  Checkpoints(const ForwardPass &forward, Costs costs);

  /// The plans that no other beats in both time and estimated memory, from the
  /// fastest, which repeats nothing, to the smallest.
  std::vector<CheckpointPlan> listPlans() const;
  int64_t costOf(const CheckpointPlan &plan) const;

private:
  /// The recipes that cross no border between so many segments.
  llvm::BitVector findRepeatable(int64_t segments) const;
  CheckpointPlan findPlan(const llvm::BitVector &repeatable,
                          int64_t price) const;
  /// The most bytes in use, with no regard to how they would be packed.
  int64_t estimatePeak(const CheckpointPlan &plan) const;

  const ForwardPass &forward;
  /// The forward values that backward reads.
  llvm::SetVector<mlir::Value> wanted;
  /// The results that are returned or written, and so are kept in any plan.
  llvm::DenseSet<mlir::Value> lasting;

  // For each recipe.
  std::vector<int64_t> launchCosts;
  /// The last recipe that reads it, or itself.
  std::vector<unsigned> lastReaders;
  /// The bytes of the results up to it, and of those that later recipes read.
  std::vector<int64_t> madeBytes, crossingBytes;
};

/// Adds the launches of `plan` to the backward pass, and finishes `forward`.
void applyPlan(const CheckpointPlan &plan, ForwardPass &forward);

} // namespace demi

#endif // DEMI_PASSES_RECOMPUTE_CHECKPOINTS_H
