//===- Masks.h - What a model adds to attention's scores --------*- C++ -*-===//

#ifndef DEMI_PASSES_LIBRARY_MASKS_H
#define DEMI_PASSES_LIBRARY_MASKS_H

#include "dialects/demi/Tensor.h"
#include "passes/Lower/Evaluator.h"

namespace demi {

/// A score that is this far below the others has no weight left.
inline constexpr double hidingScore = -1e4;

/// Finds the cheapest way to mask, for the attentions of one function. No op
/// may be erased while it is in use.
class Masks {
public:
  explicit Masks(const ir::VariableTable &variables) : evaluator(variables) {}

  struct Form {
    /// Null if there is none.
    mlir::Value bias;
    bool isCausal = false;
  };
  /// Builds the sum of `terms`, which each have the elements of `scores`:
  /// `[B, H, S, T]`. Even a row that is wholly hidden keeps its meaning.
  Form simplifyExactly(ir::TensorBuilder &b, llvm::ArrayRef<mlir::Value> terms,
                       llvm::ArrayRef<int64_t> scores);
  /// As above, but for such rows. Each row's maximum is 0, so that a half type
  /// can hold the bias.
  Form simplifyForHalf(ir::TensorBuilder &b, llvm::ArrayRef<mlir::Value> terms,
                       llvm::ArrayRef<int64_t> scores);

private:
  /// Which keys of each query a question is about. `Past` includes its own.
  enum class Keys { All, Past, Future };

  /// The sum of `terms` at `keys`, with a column for each key; or null.
  ir::Tensor addUp(ir::TensorBuilder &b, llvm::ArrayRef<mlir::Value> terms,
                   llvm::ArrayRef<int64_t> scores, Keys keys);
  /// The lowest number by which one of `terms` hides just the future, or 0.
  double findCausalScore(ir::TensorBuilder &b,
                         llvm::ArrayRef<mlir::Value> terms,
                         llvm::ArrayRef<int64_t> scores);
  /// A tensor of the same rank whose broadcast equals `value` at `keys`.
  ir::Tensor restrict(ir::TensorBuilder &b, mlir::Value value, Keys keys,
                      int depth);
  ir::Tensor restrictPointwise(ir::TensorBuilder &b, mlir::Operation *op,
                               Keys keys, int depth);
  /// The one number that `value` is at `keys`, if that is known.
  std::optional<double> findUniform(mlir::Value value, Keys keys);
  /// That number as a tensor of one element, or null.
  ir::Tensor getUniform(ir::TensorBuilder &b, mlir::Value value, Keys keys);

  lower::Evaluator evaluator;
  /// Layers share their masks, and a scan of one is long.
  llvm::DenseMap<std::pair<mlir::Value, Keys>, std::optional<double>> uniforms;
};

} // namespace demi

#endif // DEMI_PASSES_LIBRARY_MASKS_H
