//===- StridedView.h - A chain of views, as strides -------------*- C++ -*-===//
//
// Exporters split and join heads in many ways, which all come to the same
// strides. Writing those out again leaves only the ops that move elements.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_LIBRARY_STRIDEDVIEW_H
#define DEMI_PASSES_LIBRARY_STRIDEDVIEW_H

#include "dialects/demi/Tensor.h"

namespace demi {

/// Where each element of a tensor lies in `base`.
struct StridedView {
  /// Places at equal distances. A stride of 0 repeats.
  struct Run {
    int64_t size, stride;
    bool operator==(const Run &) const = default;
  };
  /// As few runs as can be, the outermost first; none for a size of 1.
  using Axis = llvm::SmallVector<Run, 2>;

  mlir::Value base;
  int64_t offset = 0;
  llvm::SmallVector<Axis, 4> axes = {};
  /// The pointwise ops that `trace` was told to leave out.
  llvm::SmallVector<mlir::Operation *, 1> skipped = {};

  /// `value` as a view of itself, under a shape of the same size.
  static StridedView of(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  /// `value`, under a shape of the same size, as a view of the earliest tensor
  /// that strides can describe. `skip` gives the operand that stands in for the
  /// result of a pointwise op, or null.
  static StridedView
  trace(mlir::Value value, llvm::ArrayRef<int64_t> shape,
        llvm::function_ref<mlir::Value(mlir::Operation *)> skip = nullptr);

  ir::Shape getShape() const;
  void transpose(llvm::ArrayRef<int64_t> permutation);
  /// Shrinks each axis that only repeats to a size of 1.
  void dropRepeats();

  /// Whether a slice of some reshape of `base` holds just these elements. That
  /// is so for all that `of` and `trace` give.
  bool canBuild() const;
  ir::Tensor build(ir::TensorBuilder &b) const;
};

} // namespace demi

#endif // DEMI_PASSES_LIBRARY_STRIDEDVIEW_H
