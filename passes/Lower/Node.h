//===- Node.h - What a node's lowering works with ---------------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_NODE_H
#define DEMI_PASSES_LOWER_NODE_H

#include "passes/Lower/Function.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace demi::lower {

/// Refuses a shape that is negative, or too large to compute with.
void checkShape(llvm::ArrayRef<int64_t> shape);

/// Reads a node for its rule. Every accessor checks what it returns, and throws
/// a `Refusal`.
class Node {
public:
  Node(onnx_ir::NodeOp op, Function &function)
      : function(function), b(function.builder), opset(getOpset(op)), op(op) {}

  template <typename... Args>
  [[noreturn]] void refuse(const char *cause, Args &&...args) const {
    throw Refusal{llvm::formatv(cause, std::forward<Args>(args)...).str(), ""};
  }
  template <typename... Args>
  void require(bool condition, const char *otherwise, Args &&...args) const {
    if (!condition)
      refuse(otherwise, std::forward<Args>(args)...);
  }

  // Inputs, by position.
  size_t numInputs() const { return op->getNumOperands(); }
  bool has(size_t input) const;
  const Binding &binding(size_t input) const;
  Tensor any(size_t input) const;
  Tensor floats(size_t input) const;
  Tensor integers(size_t input) const;
  Tensor bools(size_t input) const;
  /// Floats or integers.
  Tensor numbers(size_t input) const;
  /// Floats, not empty, of at least this rank.
  Tensor data(size_t input, int64_t leastRank) const;
  /// An input with the element type of `other`.
  Tensor like(size_t input, Tensor other) const;
  llvm::SmallVector<Tensor> sequence(size_t input) const;

  // Inputs that must be known at compile time.
  Shape knownIntegers(size_t input) const;
  int64_t knownInteger(size_t input) const;
  llvm::SmallVector<double> knownNumbers(size_t input) const;
  double knownNumber(size_t input) const;
  /// Null if `x` is known only at run time.
  const Literal *tryKnow(Tensor x) const {
    return function.evaluator.evaluate(x);
  }
  /// The value of `x`, if it is known and the same everywhere.
  std::optional<double> tryKnowSplat(Tensor x) const;

  // Attributes. With no fallback, one is required.
  mlir::Attribute setting(llvm::StringRef name) const;
  int64_t integer(llvm::StringRef name,
                  std::optional<int64_t> fallback = {}) const;
  bool flag(llvm::StringRef name, bool fallback = false) const {
    return integer(name, fallback) != 0;
  }
  float real(llvm::StringRef name, float fallback) const;
  /// One of `allowed`, of which the first is the default.
  llvm::StringRef choice(llvm::StringRef name,
                         llvm::ArrayRef<llvm::StringRef> allowed) const;
  std::optional<Shape> list(llvm::StringRef name) const;
  /// For a list that was an attribute in older opsets, and is an input now.
  std::optional<Shape> list(llvm::StringRef name, size_t input) const;
  /// What demi computes in, for an attribute that names an element type.
  mlir::Type computeType(llvm::StringRef name, mlir::Type fallback) const;
  /// Empty if the node does not set it.
  llvm::ArrayRef<float> reals(llvm::StringRef name) const;
  /// Null if the node does not set it.
  mlir::Block *findSubgraph(llvm::StringRef name) const;
  mlir::Block &subgraph(llvm::StringRef name) const;

  // Checks that rules share.
  /// Counts a negative axis from the end.
  int64_t resolveAxis(int64_t axis, int64_t rank) const;
  Shape resolveAxes(llvm::ArrayRef<int64_t> axes, int64_t rank) const;
  /// The attribute `axis`, as an axis of `x`.
  int64_t axisOf(Tensor x, std::optional<int64_t> fallback = {}) const {
    return resolveAxis(integer("axis", fallback), x.rank());
  }
  Shape commonShape(llvm::ArrayRef<int64_t> lhs,
                    llvm::ArrayRef<int64_t> rhs) const;
  /// Checks that `x` broadcasts to `shape` without enlarging it.
  Tensor stretch(Tensor x, llvm::ArrayRef<int64_t> shape,
                 llvm::StringRef what) const;
  /// Checks that `x` has one element, and gives it rank 0.
  Tensor asScalar(Tensor x, llvm::StringRef what) const;
  void requireShape(Tensor x, llvm::ArrayRef<int64_t> shape,
                    llvm::StringRef what) const;

  /// Lowers a subgraph in place, and gives its outputs.
  llvm::SmallVector<Binding>
  call(llvm::StringRef name, llvm::ArrayRef<Binding> inputs, size_t numOutputs);
  /// Counts a trip of a loop that is being unrolled, against their limit.
  void beginTrip();

  // Outputs. A rule returns the first, unless it sets that too.
  size_t numOutputs() const { return op->getNumResults(); }
  bool wants(size_t output) const;
  void set(size_t output, Binding binding);
  void set(size_t output, Tensor x) { set(output, Binding{x.value(), {}, {}}); }

  Tensor constant(llvm::ArrayRef<int64_t> values,
                  llvm::ArrayRef<int64_t> shape) const;
  Tensor constant(llvm::ArrayRef<int64_t> values) const {
    return constant(values, std::ssize(values));
  }
  Tensor floatConstant(llvm::ArrayRef<float> values,
                       llvm::ArrayRef<int64_t> shape) const;
  Tensor fill(double value, llvm::ArrayRef<int64_t> shape,
              mlir::Type elementType) const;
  Tensor toFloats(Tensor x) const { return ir::cast(x, b.getF32Type()); }
  Tensor toIntegers(Tensor x) const { return ir::cast(x, b.getI64Type()); }
  /// A number for random draws, which no other node or trip of a loop has.
  int64_t stream() const;

  Function &function;
  ir::TensorBuilder &b;
  /// The version of the node's own domain.
  const int64_t opset;
  const onnx_ir::NodeOp op;

private:
  Tensor typed(size_t input, bool fits, llvm::StringRef expected) const;
  std::vector<Element> know(size_t input) const;
};

/// As in "[8, 128]".
inline std::string describe(Tensor x) { return formatShape(x.shape()); }

/// The number of elements in some axes of a shape.
inline int64_t product(llvm::ArrayRef<int64_t> sizes) {
  return mlir::ShapedType::getNumElements(sizes);
}

/// `x` with an axis of size 1 added at, or removed from, a resolved position.
Tensor insertAxis(Tensor x, int64_t axis);
Tensor removeAxis(Tensor x, int64_t axis);
/// `shape` with another size for a resolved axis.
Shape withSize(llvm::ArrayRef<int64_t> shape, int64_t axis, int64_t size);
/// 0, 1, 2... along a resolved axis of `x`, with size 1 on the others.
Tensor countAlong(Tensor x, int64_t axis);
/// What no element of `x` exceeds, for `Min`, or falls below, for `Max`.
Tensor neutralElement(ir::ReduceKind kind, Tensor x);
/// Where `x` has its maximum or minimum along some axes. A NaN is both.
Tensor isExtreme(ir::ReduceKind kind, Tensor x, llvm::ArrayRef<int64_t> axes);
/// The first position along a resolved axis where `holds`, or else the last.
Tensor findFirst(Tensor holds, int64_t axis);
/// The `p`th root of a sum of powers. Its gradient at zero is zero, as in
/// PyTorch, and not the root's infinity.
Tensor normRoot(Tensor powers, double p);
/// `x` modulo a positive divisor, which is never negative.
Tensor wrapInto(Tensor x, int64_t divisor);
/// The product along a resolved axis, which stays with size 1.
Tensor multiplyAlong(Tensor x, int64_t axis);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_NODE_H
