//===- ForwardPass.h - What backward could compute again --------*- C++ -*-===//

#ifndef DEMI_PASSES_RECOMPUTE_FORWARDPASS_H
#define DEMI_PASSES_RECOMPUTE_FORWARDPASS_H

#include "dialects/demi/VariableTable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <optional>
#include <vector>

namespace demi {

/// How to make the results of a library call again, or one result of a kernel.
/// Values outside kernels are named without their reshapes.
struct Recipe {
  mlir::Operation *launch;
  llvm::SmallVector<mlir::Value, 1> results = {};
  llvm::SmallSetVector<mlir::Value, 4> ingredients = {};

  /// Of a kernel: the ops of its body that it takes, in order. None of them is
  /// a reduction.
  llvm::SmallVector<mlir::Operation *> ops = {};
  /// The ingredient for each value that these read and do not make: an input of
  /// the kernel, or another of its results.
  llvm::SmallMapVector<mlir::Value, mlir::Value, 4> leaves = {};

  bool isKernel() const { return llvm::isa<ir::FusionOp>(launch); }
  /// Copies `ops` into another body, but for those that `copies` has, and
  /// returns the result. `get` gives an ingredient there, in any shape.
  mlir::Value copyOps(mlir::OpBuilder &b, mlir::IRMapping &copies,
                      llvm::function_ref<mlir::Value(mlir::Value)> get) const;
};

/// `value` under the shape of `like`.
mlir::Value reshapeLike(mlir::OpBuilder &b, mlir::Value value,
                        mlir::Value like);

/// The launches of a fused entry, parted where its gradients begin.
class ForwardPass {
public:
  /// Makes row kernels store their statistics, for recipes to start from.
  ForwardPass(mlir::func::FuncOp entry, const ir::VariableTable &variables);

  llvm::ArrayRef<mlir::Operation *> getForward() const { return forward; }
  llvm::ArrayRef<mlir::Operation *> getBackward() const { return backward; }
  /// Each comes after those of its ingredients.
  llvm::ArrayRef<Recipe> getRecipes() const { return recipes; }
  /// The number of the recipe for `value`, if it has one.
  std::optional<unsigned> findRecipe(mlir::Value value) const;

  /// Where a cut parts what is kept from what is made again.
  struct Cut {
    llvm::SmallVector<mlir::Value> kept;
    /// In rising order.
    llvm::SmallVector<unsigned> followed;
  };
  /// The cheapest way to have the `wanted` values. A recipe with no cost is
  /// never followed.
  Cut findCut(
      llvm::ArrayRef<mlir::Value> wanted,
      llvm::function_ref<int64_t(mlir::Value)> costOfKeeping,
      llvm::function_ref<std::optional<int64_t>(unsigned)> costOfRecipe) const;

  /// Notes for the report that backward follows a recipe.
  void noteFollowed(const Recipe &recipe);
  /// Ends the rewriting: forward stores only what is still read.
  void finish();

private:
  void addRecipes(mlir::Operation *launch);

  mlir::func::FuncOp entry;
  llvm::SmallVector<mlir::Operation *> forward, backward;
  std::vector<Recipe> recipes;
  llvm::DenseMap<mlir::Value, unsigned> recipeOf;
  llvm::SetVector<mlir::Attribute> nodes;
};

/// Whether an op for which `matches` holds reads `value` or a reshape of it.
bool isReadBy(mlir::Value value,
              llvm::function_ref<bool(mlir::Operation *)> matches);

} // namespace demi

#endif // DEMI_PASSES_RECOMPUTE_FORWARDPASS_H
