//===- Window.h - How a kernel slides over spatial axes ---------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_RULES_WINDOW_H
#define DEMI_PASSES_LOWER_RULES_WINDOW_H

#include "passes/Lower/Node.h"

namespace demi::lower {

inline Tensor toChannelsLast(Tensor x) { return moveAxis(x, 1, -1); }
inline Tensor toChannelsFirst(Tensor x) { return moveAxis(x, -1, 1); }

/// An attribute of `count` values, whose default is also their lower bound.
Shape readPerAxis(Node &node, llvm::StringRef name, size_t count,
                  int64_t least);

/// The attributes of a convolution or a pooling. Tensors are channels-last.
struct Window {
  Window(Node &node, llvm::ArrayRef<int64_t> kernel);

  int64_t span(size_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }
  bool keepsSize() const { return autoPad.starts_with("SAME"); }
  void sharePadding(size_t axis, int64_t total);
  void resolveAutoPad(Tensor x);
  /// The room that the window has to move in.
  int64_t slack(Tensor x, size_t axis) const {
    return x.dim(axis + 1) + before[axis] + after[axis] - span(axis);
  }
  mlir::RankedTensorType slideOver(Tensor x, int64_t channels) const;
  /// Where each of `count` windows has each of its taps along one axis, as
  /// `[count, kernel]`. Those in the padding are outside the input.
  Tensor locateTaps(size_t axis, int64_t count) const;

  template <typename Op>
  Tensor convolve(mlir::RankedTensorType type, Tensor x, Tensor weight,
                  int64_t groups) const {
    return node.b.make<Op>(type, x.value(), weight.value(), strides, dilations,
                           before, after, groups);
  }

  Node &node;
  size_t axes;
  Shape kernel, strides, dilations, before, after;
  llvm::StringRef autoPad;
};

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_RULES_WINDOW_H
