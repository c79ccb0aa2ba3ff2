//===- Graph.h - A function under test, with its data -----------*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_COMPILER_GRAPH_H
#define DEMI_TEST_UNIT_COMPILER_GRAPH_H

#include "dialects/demi/Tensor.h"
#include "test/reference/Interpreter.h"

#include <random>

namespace demi::test {

using ir::Tensor;
using reference::Array;
using reference::Index;
using reference::Number;
using Tensors = std::vector<Tensor>;

/// Builds a module with one function. Its data depends on the seed alone.
class Graph : public ir::TensorBuilder {
public:
  explicit Graph(unsigned seed = 0);

  /// Both ends are included.
  int64_t drawInteger(int64_t low, int64_t high);
  Array drawIntegers(Index shape, int64_t low, int64_t high);
  Array drawFloats(Index shape, double low = -2, double high = 2);

  Tensor argument(const Array &data, mlir::Type elementType);
  Tensor argument(const Array &data) { return argument(data, getF32Type()); }
  Tensor indices(Index shape, int64_t low, int64_t high) {
    return argument(drawIntegers(shape, low, high), getI64Type());
  }
  ir::VariableOp variable(ir::Role role, llvm::StringRef label,
                          const Array &data, mlir::Type elementType);
  /// An FP32 tensor that gets a gradient.
  Tensor parameter(Index shape, double low = -2, double high = 2);
  /// Reads dropout's counter, both of whose halves are in use.
  Tensor randomCounter();

  /// Ends the function, as an entry of the kind "run".
  void finish(const Tensors &results);
  /// Ends the function with a loss that weighs each element of `results`, and
  /// lets autodiff add the gradients, multiplied by `lossScale`. `passes` run
  /// in between.
  void finishWithGradients(const Tensors &results, llvm::StringRef passes = "");
  static constexpr double lossScale = 8;

  /// Runs passes on the module, as `--pass-pipeline` spells them. Throws if one
  /// fails.
  void transform(llvm::StringRef passes);

  mlir::ModuleOp module() const { return *owner; }
  mlir::func::FuncOp function() const;
  const reference::Arrays &arguments() const { return data; }
  std::vector<ir::VariableOp> parameters() const;
  std::string text() const;

private:
  mlir::OwningOpRef<mlir::ModuleOp> owner;
  reference::Arrays data;
  std::mt19937_64 engine;
  Tensor counter;
  int variableCount = 0;
};

} // namespace demi::test

#endif // DEMI_TEST_UNIT_COMPILER_GRAPH_H
