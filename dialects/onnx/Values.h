//===- Values.h - What is known of nodes and values -------------*- C++ -*-===//

#ifndef DEMI_DIALECTS_ONNX_VALUES_H
#define DEMI_DIALECTS_ONNX_VALUES_H

#include "dialects/onnx/Annotations.h"
#include "dialects/onnx/Ops.h"

#include "mlir/IR/Builders.h"

namespace demi::onnx_ir {

/// Whether `node`, which may be null, is this op of the default domain.
bool isStandard(NodeOp node, llvm::StringRef opType);

/// Null where the node has no such attribute.
mlir::Attribute getSetting(NodeOp node, llvm::StringRef name);
int64_t getIntegerSetting(NodeOp node, llvm::StringRef name, int64_t fallback);
/// A null `value` removes the attribute.
void setSetting(NodeOp node, llvm::StringRef name, mlir::Attribute value);

/// Creates a node of the default domain, with one result.
NodeOp createNode(mlir::OpBuilder &builder, llvm::StringRef opType,
                  mlir::ValueRange inputs,
                  llvm::ArrayRef<mlir::NamedAttribute> settings = {});

/// Null where `onnx.types` knows no tensor type.
mlir::TensorType getKnownType(mlir::Value value);
mlir::Type getKnownElementType(mlir::Value value);
void setKnownType(mlir::Value value, mlir::TensorType type);
/// One for each result, or null.
void setKnownTypes(mlir::Operation *op, llvm::ArrayRef<mlir::TensorType> types);

/// Whether `value` stands for an input or a result that a node leaves out.
bool isOmitted(mlir::Value value);

/// The operands and results that `onnx.narrows` marks.
llvm::SmallVector<mlir::Value, 3> getNarrowed(NodeOp node);

/// Whether the file holds `value`, and may hold it in either type.
bool isStoredTensor(mlir::Value value);
/// The numbers of an initializer or a `Constant`; null for any other value.
mlir::ElementsAttr getStoredTensor(mlir::Value value);

/// The `TensorProto.DataType` of an element type.
int64_t getDataType(mlir::Type elementType);

/// The attribute that chooses the element type of the node's result, or empty.
/// All are numbers but the `value` of `ConstantOfShape`.
llvm::StringRef getTypeSettingName(NodeOp node);

} // namespace demi::onnx_ir

#endif // DEMI_DIALECTS_ONNX_VALUES_H
