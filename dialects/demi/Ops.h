//===- Ops.h - The demi dialect ---------------------------------*- C++ -*-===//

#ifndef DEMI_DIALECTS_DEMI_OPS_H
#define DEMI_DIALECTS_DEMI_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/demi/Dialect.h.inc"
#include "dialects/demi/Enums.h.inc"

namespace demi::ir {

// Dialect.td says what each of these traits means.
template <typename Op>
struct Pointwise : mlir::OpTrait::TraitBase<Op, Pointwise> {};
template <typename Op>
struct View : mlir::OpTrait::TraitBase<Op, View> {};
template <typename Op>
struct LibraryCall : mlir::OpTrait::TraitBase<Op, LibraryCall> {};
template <typename Op>
struct Product : mlir::OpTrait::TraitBase<Op, Product> {};

using Shape = llvm::SmallVector<int64_t, 4>;

inline mlir::RankedTensorType typeOf(mlir::Value value) {
  return llvm::cast<mlir::RankedTensorType>(value.getType());
}
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value value) {
  return typeOf(value).getShape();
}
inline mlir::Type elementTypeOf(mlir::Value value) {
  return typeOf(value).getElementType();
}
inline int64_t sizeOf(mlir::Value value) {
  return typeOf(value).getNumElements();
}
inline bool isFloat(mlir::Value value) {
  return llvm::isa<mlir::FloatType>(elementTypeOf(value));
}
inline bool isHalf(mlir::Value value) {
  return elementTypeOf(value).isF16() || elementTypeOf(value).isBF16();
}

/// The bytes that a tensor of this type takes in memory.
int64_t bytesOf(mlir::Type type);

mlir::Type getBoolTensorLike(mlir::Type type);

/// The one value of a constant whose elements are all equal.
std::optional<double> getSplatValue(mlir::Value value);

/// The value that `value` is a reshape of, and so shares its memory with.
mlir::Value stripReshapes(mlir::Value value);

/// The row-major bytes of a dense or resource attribute, a byte for each `i1`.
/// `storage` backs the result where the attribute holds another form.
llvm::ArrayRef<char> getBytes(mlir::ElementsAttr attr,
                              llvm::SmallVectorImpl<char> &storage);

} // namespace demi::ir

#define GET_OP_CLASSES
#include "dialects/demi/Ops.h.inc"

#endif // DEMI_DIALECTS_DEMI_OPS_H
