//===- Roots.h - The values worth computing only once -----------*- C++ -*-===//
//
// A root is computed once, by one kernel. Every other pointwise op and view is
// computed again wherever it is read, so each root tops a small tree whose
// leaves are other roots and tensors in memory.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_FUSION_ROOTS_H
#define DEMI_PASSES_FUSION_ROOTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

class Roots {
public:
  /// Adds a copy wherever `function` returns or writes what it did not compute.
  /// With `isolate`, every float that is computed must reach memory.
  Roots(mlir::func::FuncOp function, bool gpu, bool isolate);

  bool contains(mlir::Value value) const { return roots.contains(value); }
  /// Whether a library call, a write or the caller needs this root in memory.
  bool isRequired(mlir::Value value) const { return required.contains(value); }
  bool isLeaf(mlir::Value value) const;

private:
  void require(mlir::OpOperand &use);
  void chooseOthers(mlir::Block &body, int cheapCost);

  llvm::DenseSet<mlir::Value> roots, required;
};

} // namespace demi

#endif // DEMI_PASSES_FUSION_ROOTS_H
