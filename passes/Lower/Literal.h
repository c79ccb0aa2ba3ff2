//===- Literal.h - Tensors that are known at compile time -------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_LITERAL_H
#define DEMI_PASSES_LOWER_LITERAL_H

#include "dialects/demi/Ops.h"

#include <bit>
#include <vector>

namespace demi::lower {

/// A float, an integer or a truth value. Its tensor's type says which.
class Element {
public:
  Element() = default;
  Element(float real) : bits(std::bit_cast<uint32_t>(real)) {}
  Element(int64_t integer) : bits(integer) {}
  Element(bool truth) : bits(truth) {}

  float real() const {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  }
  int64_t integer() const { return bits; }
  /// By bits, so a NaN equals itself and the two zeros differ.
  bool operator==(const Element &) const = default;

private:
  int64_t bits = 0;
};

using Index = llvm::ArrayRef<int64_t>;

/// Calls `visit` with each index of `shape`, in row-major order.
void forEachIndex(llvm::ArrayRef<int64_t> shape,
                  llvm::function_ref<void(Index)> visit);

/// The elements of a tensor, stored once along each axis where they repeat. A
/// mask that is broadcast over batch and heads thus costs no more than the
/// mask.
class Literal {
public:
  /// `stored` is the type's shape, with 1 for axes that are known to repeat.
  Literal(mlir::RankedTensorType type, llvm::ArrayRef<int64_t> stored,
          std::vector<Element> elements);
  /// The attribute is of `f32`, `i64` or `i1`.
  static Literal of(mlir::ElementsAttr attr);

  mlir::RankedTensorType getType() const { return type; }
  llvm::ArrayRef<int64_t> getStoredShape() const { return stored; }
  llvm::ArrayRef<Element> getStored() const { return elements; }
  mlir::DenseElementsAttr getStoredAttr() const;
  bool isSplat() const { return elements.size() == 1; }

  Element operator[](Index index) const;
  /// Every element, in row-major order.
  std::vector<Element> expand() const;

private:
  void dropRepeats();

  mlir::RankedTensorType type;
  ir::Shape stored;
  std::vector<Element> elements;
};

/// The element type that demi computes an ONNX one in, or null if there is
/// none.
mlir::Type getComputeType(mlir::Type declared);

/// A tensor of the onnx dialect in its compute type, or null if it has none.
/// Weights that need no conversion are not copied.
mlir::ElementsAttr toComputeType(mlir::Attribute tensor);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_LITERAL_H
