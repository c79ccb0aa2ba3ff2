//===- Origins.h - Where imported ops came from -----------------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_ORIGINS_H
#define DEMI_COMPILER_ONNX_ORIGINS_H

#include "compiler/Compiler.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"
#include "llvm/ADT/StringSet.h"

#include <deque>

namespace onnx {
class AttributeProto;
class NodeProto;
class SparseTensorProto;
class TensorProto;
class ValueInfoProto;
} // namespace onnx

namespace demi {

/// The messages of the source model that one op stands for.
struct Origin {
  const onnx::NodeProto *node = nullptr;
  /// For each attribute of `node`, the one that holds its value. In a function
  /// that may be the call's, or null if the call does not set it.
  llvm::SmallVector<const onnx::AttributeProto *, 2> attributes = {};
  /// As they were imported, to tell which of them a pass has changed.
  mlir::DictionaryAttr settings = nullptr;

  const onnx::TensorProto *tensor = nullptr;
  const onnx::SparseTensorProto *sparseTensor = nullptr;
  /// Of an input or an output.
  const onnx::ValueInfoProto *declaration = nullptr;
};

struct Origins {
  const Model &model;
  /// Whether the module is to be exported unchanged. Calls of functions then
  /// stay calls, and names change only where the model is invalid otherwise.
  bool isForCopy = false;

  std::deque<Origin> entries = {};
  /// The names in the graphs that are copied but not imported.
  llvm::StringSet<> foreignNames = {};
  bool hasForeignGraphs = false;

  /// An empty one for an op that a pass has added.
  const Origin &lookup(mlir::Operation *op) const;
};

} // namespace demi

#endif // DEMI_COMPILER_ONNX_ORIGINS_H
