//===- Node.h - What a node's lowering works with ---------------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_NODE_H
#define DEMI_PASSES_LOWER_NODE_H

#include "dialects/demi/Tensor.h"
#include "dialects/onnx/Ops.h"
#include "passes/Lower/Evaluator.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

namespace demi::lower {

using ir::Shape;
using ir::Tensor;

/// Why a node cannot be lowered. Rules throw it so that they read as formulas
/// with preconditions; it becomes a diagnostic before it meets a frame of MLIR.
struct Refusal {
  std::string cause, wayOut;
};

/// What a value of the graph has become. An omitted input has nothing set.
struct Binding {
  mlir::Value tensor;
  std::optional<std::vector<mlir::Value>> sequence;
  /// The element type of a tensor that demi cannot hold.
  llvm::StringRef foreignType;
};

/// The function that a graph is becoming.
struct Function {
  Function(mlir::MLIRContext *context, const ir::VariableTable &variables)
      : builder(mlir::UnknownLoc::get(context), context), variables(variables),
        evaluator(variables) {}

  /// A value of the onnx dialect's attributes, as a constant.
  Binding bindConstant(mlir::Attribute tensor);

  ir::TensorBuilder builder;
  const ir::VariableTable &variables;
  Evaluator evaluator;
  llvm::DenseMap<mlir::Value, Binding> bindings;
  /// The values of the graph that some output needs.
  llvm::DenseSet<mlir::Value> live;
  /// Each node's position in the graph, which is the same in every variant.
  llvm::DenseMap<mlir::Operation *, int64_t> positions;
  /// The newest value of each running statistic that has been updated.
  llvm::MapVector<ir::VariableOp, mlir::Value> statistics;
  /// The `demi.range` of the arguments that are labels of a loss.
  llvm::DenseMap<mlir::Value, mlir::DenseI64ArrayAttr> ranges;
};

/// Refuses a shape that is negative, or too large to compute with.
void checkShape(llvm::ArrayRef<int64_t> shape);

/// Reads a node for its rule. Every accessor checks what it returns, and throws
/// a `Refusal`.
class Node {
public:
  Node(onnx_ir::NodeOp op, int64_t opset, Function &function)
      : function(function), b(function.builder), opset(opset), op(op) {}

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
  void requireShape(Tensor x, llvm::ArrayRef<int64_t> shape,
                    llvm::StringRef what) const;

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
  Tensor fill(double value, llvm::ArrayRef<int64_t> shape,
              mlir::Type elementType) const;
  Tensor toFloats(Tensor x) const { return ir::cast(x, b.getF32Type()); }
  Tensor toIntegers(Tensor x) const { return ir::cast(x, b.getI64Type()); }
  int64_t position() const { return function.positions.lookup(op); }

  Function &function;
  ir::TensorBuilder &b;
  const int64_t opset;

private:
  Tensor typed(size_t input, bool fits, llvm::StringRef expected) const;
  std::vector<Element> know(size_t input) const;

  onnx_ir::NodeOp op;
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

/// For each op type, the function that lowers it.
using Rules = llvm::StringMap<Tensor (*)(Node &)>;

void addActivationRules(Rules &rules);
void addAttentionRules(Rules &rules);
void addElementwiseRules(Rules &rules);
void addIndexingRules(Rules &rules);
void addLossRules(Rules &rules);
void addNormRules(Rules &rules);
void addProductRules(Rules &rules);
void addReductionRules(Rules &rules);
void addResizeRules(Rules &rules);
void addSequenceRules(Rules &rules);
void addShapeRules(Rules &rules);
void addSourceRules(Rules &rules);
void addWindowRules(Rules &rules);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_NODE_H
