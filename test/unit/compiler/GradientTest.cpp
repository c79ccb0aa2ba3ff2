//===- GradientTest.cpp - Gradient rules against finite differences -------===//

#include "dialects/demi/Annotations.h"
#include "test/unit/compiler/Cases.h"

#include <catch2/catch_test_macros.hpp>

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::test;

/// Zeros where autodiff found that the loss does not depend on `parameter`.
static Array gradientOf(ir::VariableOp parameter, func::FuncOp function,
                        const reference::Arrays &results) {
  for (auto [i, result] : llvm::enumerate(results))
    if (function.getResultAttr(i, ir::attr::gradient) ==
        FlatSymbolRefAttr::get(parameter))
      return result;
  return Array(cast<ShapedType>(parameter.getType()).getShape());
}

/// A slope along a random direction involves every element of the gradient.
static void checkSlope(Graph &graph, ir::VariableOp parameter,
                       const Array &gradient) {
  constexpr double step = 1e-7;
  Array direction = graph.drawFloats(gradient.shape, -1, 1);
  auto lossAt = [&](double distance) {
    reference::Interpreter moved(graph.module(), reference::Rounding::None);
    Array &value = moved.variables.at(parameter.getSymName().str());
    for (int64_t i = 0; i < value.size(); ++i)
      value[i] += distance * direction[i];
    return moved.call(graph.function(), graph.arguments())[0][0];
  };
  Number measured = (lossAt(step) - lossAt(-step)) / (2 * step);

  Number derived = 0, squares = 0;
  for (int64_t i = 0; i < gradient.size(); ++i) {
    Number term = gradient[i] / Graph::lossScale * direction[i];
    derived += term;
    squares += term * term;
  }
  CAPTURE(parameter.getSymName().str(), derived, measured);
  // The constants in the rules have the digits of FP32.
  CHECK(std::abs(derived - measured) <= 1e-5 * std::sqrt(squares) + 1e-7);
}

TEST_CASE("Gradients match finite differences") {
  for (const Case &test : allCases())
    DYNAMIC_SECTION(test.name) {
      Graph graph;
      Tensors results = test.build(graph);
      if (graph.parameters().empty())
        continue;
      graph.finishWithGradients(results);
      reference::Arrays values =
          reference::Interpreter(graph.module(), reference::Rounding::None)
              .call(graph.function(), graph.arguments());
      for (ir::VariableOp parameter : graph.parameters()) {
        Array gradient = gradientOf(parameter, graph.function(), values);
        checkSlope(graph, parameter, gradient);
        checkSlope(graph, parameter, gradient);
      }
    }
}
