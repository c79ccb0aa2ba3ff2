//===- GraphQueries.h - Reading a graph before it is lowered ----*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_GRAPHQUERIES_H
#define DEMI_PASSES_LOWER_GRAPHQUERIES_H

#include "dialects/onnx/Ops.h"

namespace demi::lower {

/// Whether `op` is a node of the default domain and of one of these types.
bool isOneOf(mlir::Operation *op, std::initializer_list<llvm::StringRef> types);

/// Whether `op` gives the elements of its first input, in some order and type.
bool onlyRearranges(mlir::Operation *op);

/// Whether a use reads only a shape or a type.
bool ignoresValues(mlir::OpOperand &use);

/// The uses of a value's elements, looking through ops that only move them.
llvm::SmallVector<mlir::OpOperand *> findUses(mlir::Value value);

/// Null if the node leaves that input out.
mlir::Value findInput(onnx_ir::NodeOp node, unsigned position);

/// Null if the node lacks that attribute.
mlir::Attribute findSetting(onnx_ir::NodeOp node, llvm::StringRef name);

/// The elements of an initializer in FP32, or null if they are not floats.
mlir::ElementsAttr readFloats(onnx_ir::InitializerOp initializer);

/// Whether `node` is a `Dropout` that has a ratio but drops nothing, or a
/// `BatchNormalization` that uses its running statistics.
bool isInInferenceMode(onnx_ir::NodeOp node);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_GRAPHQUERIES_H
