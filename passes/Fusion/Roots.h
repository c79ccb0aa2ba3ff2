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

/// The attribute that marks a cast which is to be a kernel of its own.
inline constexpr llvm::StringLiteral standaloneCast = "demi.standalone";

/// What may not share a kernel.
enum class Separation : uint8_t {
  None,
  /// The nodes of the model. Views and planned casts belong to none.
  Nodes,
  /// All ops that compute floats, each of which must reach memory.
  Ops
};

class Roots {
public:
  /// Adds a copy wherever `function` returns or writes what it did not compute.
  Roots(mlir::func::FuncOp function, bool gpu, Separation separation);

  bool contains(mlir::Value value) const { return roots.contains(value); }
  /// Whether a library call, a write or the caller needs this root in memory.
  bool isRequired(mlir::Value value) const { return required.contains(value); }
  bool isLeaf(mlir::Value value) const;
  /// Only roots that agree in this may share a kernel.
  const void *getPartition(mlir::Value root) const;

private:
  void require(mlir::OpOperand &use);
  void separateFromNode(mlir::Value operand, mlir::StringAttr node);
  void chooseOthers(mlir::Block &body, int cheapCost);

  Separation separation;
  llvm::DenseSet<mlir::Value> roots, required;
};

} // namespace demi

#endif // DEMI_PASSES_FUSION_ROOTS_H
