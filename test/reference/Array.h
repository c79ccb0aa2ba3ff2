//===- Array.h - The values of the reference interpreter --------*- C++ -*-===//

#ifndef DEMI_TEST_REFERENCE_ARRAY_H
#define DEMI_TEST_REFERENCE_ARRAY_H

#include "dialects/demi/Ops.h"

#include <limits>
#include <vector>

namespace demi::reference {

/// One type that holds every element exactly, all of `i64` included.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

using Index = llvm::ArrayRef<int64_t>;

/// A dense, row-major tensor of any element type.
struct Array {
  Array() = default;
  explicit Array(Index shape, Number fill = 0);
  explicit Array(mlir::ElementsAttr literal);

  int64_t size() const { return static_cast<int64_t>(values.size()); }
  int64_t offsetOf(Index index) const;
  Number &operator[](int64_t offset) { return values.at(offset); }
  Number operator[](int64_t offset) const { return values.at(offset); }
  Number &at(Index index) { return values[offsetOf(index)]; }
  Number at(Index index) const { return values[offsetOf(index)]; }

  ir::Shape shape;
  std::vector<Number> values;
};

/// Visits the indices of `shape` in row-major order.
void forEachIndex(Index shape, llvm::function_ref<void(Index)> visit);

/// The array that holds `element(index)` at each index.
Array tabulate(Index shape, llvm::function_ref<Number(Index)> element);

/// The nearest value of a float type, ties to even. Integers stay as they are.
Number roundTo(mlir::Type elementType, Number x);

/// The distance between the values of a float type that surround `x`.
Number spacingAt(mlir::Type elementType, Number x);

/// Conversions from and to the bytes of a tensor in memory.
Array decode(mlir::ShapedType type, llvm::ArrayRef<char> bytes);
std::vector<char> encode(mlir::Type elementType, const Array &array);

} // namespace demi::reference

#endif // DEMI_TEST_REFERENCE_ARRAY_H
