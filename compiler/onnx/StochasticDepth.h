//===- StochasticDepth.h - Dropout that is spelled out ----------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_STOCHASTICDEPTH_H
#define DEMI_COMPILER_ONNX_STOCHASTICDEPTH_H

#include "compiler/onnx/Draft.h"
#include "compiler/onnx/Structure.h"

#include "llvm/ADT/StringMap.h"

namespace demi {

/// Finds `x * (mask / p)` and `(x / p) * mask` among some nodes of a draft,
/// where `mask` is drawn as 1 with the chance `p`, and else 0. Compiled
/// programs have `demi-recognize-composites` for that.
class StochasticDepthFinder {
public:
  StochasticDepthFinder(const Draft &draft, const NodeList &nodes,
                        llvm::ArrayRef<const onnx::TensorProto *> initializers);

  /// The name of `x`, or null unless `node` is such a product.
  const std::string *findInput(const onnx::NodeProto &node) const;

private:
  /// Null unless a node of this type makes the value.
  const onnx::NodeProto *findMaker(llvm::StringRef name, llvm::StringRef type,
                                   int numInputs) const;
  llvm::StringRef skipCasts(llvm::StringRef name) const;
  std::optional<float> findScalar(llvm::StringRef name) const;
  bool isUniformDraw(llvm::StringRef name) const;
  bool isMask(llvm::StringRef name, float chance) const;

  const Draft &draft;
  llvm::StringMap<const onnx::NodeProto *> makers;
  llvm::StringMap<const onnx::TensorProto *> tensors;
};

} // namespace demi

#endif // DEMI_COMPILER_ONNX_STOCHASTICDEPTH_H
