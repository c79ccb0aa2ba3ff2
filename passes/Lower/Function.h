//===- Function.h - The function that a graph is becoming -------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_FUNCTION_H
#define DEMI_PASSES_LOWER_FUNCTION_H

#include "dialects/demi/Tensor.h"
#include "dialects/onnx/Ops.h"
#include "passes/Lower/Evaluator.h"

#include "llvm/ADT/MapVector.h"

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

/// The version of a node's own domain.
int64_t getOpset(onnx_ir::NodeOp node);

/// The values of a graph that some output needs.
llvm::DenseSet<mlir::Value> findLiveValues(onnx_ir::GraphOp graph);
bool isLive(mlir::Operation *op, const llvm::DenseSet<mlir::Value> &live);

/// Lowers the nodes of one graph at the builder's insertion point.
struct Function {
  Function(onnx_ir::GraphOp graph, ir::VariableTable &variables);

  /// Lowers the live initializers and nodes of a graph whose inputs are bound.
  void lowerBlock(mlir::Block &block);
  void lowerNode(onnx_ir::NodeOp op);
  void lowerInitializer(onnx_ir::InitializerOp initializer);

  /// A value of the onnx dialect's attributes, as a constant.
  Binding bindConstant(mlir::Attribute tensor);

  /// Says what refusals are about until the next call.
  void focusOn(mlir::Operation *op, llvm::StringRef noun = "",
               llvm::StringRef name = "");
  mlir::InFlightDiagnostic report(const Refusal &refusal) const;

  ir::TensorBuilder builder;
  ir::VariableTable &variables;
  Evaluator evaluator;
  llvm::DenseMap<mlir::Value, Binding> bindings;
  /// The initializers that are variables. The others become constants.
  llvm::DenseMap<mlir::Operation *, ir::VariableOp> variableOf;
  llvm::DenseSet<mlir::Value> live;
  /// Each node's position in the graph, which is the same in every variant.
  llvm::DenseMap<mlir::Operation *, int64_t> positions;
  /// How many trips of loops have been unrolled so far.
  int64_t trips = 0;
  /// The newest value of each running statistic that has been updated.
  llvm::MapVector<ir::VariableOp, mlir::Value> statistics;
  /// The `demi.range` of the arguments that are labels of a loss.
  llvm::DenseMap<mlir::Value, mlir::DenseI64ArrayAttr> ranges;

private:
  std::string subject;
};

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_FUNCTION_H
