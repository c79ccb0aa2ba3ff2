//===- Ops.h - The onnx dialect ---------------------------------*- C++ -*-===//

#ifndef DEMI_DIALECTS_ONNX_OPS_H
#define DEMI_DIALECTS_ONNX_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"

#include "dialects/onnx/Dialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/onnx/Types.h.inc"

#define GET_OP_CLASSES
#include "dialects/onnx/Ops.h.inc"

namespace demi::onnx_ir {

/// The type for a number of ONNX's `TensorProto.DataType`.
mlir::Type getElementType(int64_t dataType, mlir::MLIRContext *context);

/// NumPy's name for a `TensorProto.DataType`, such as "float32".
llvm::StringRef getTypeName(int64_t dataType);
llvm::StringRef getTypeName(mlir::Type elementType);

} // namespace demi::onnx_ir

#endif // DEMI_DIALECTS_ONNX_OPS_H
