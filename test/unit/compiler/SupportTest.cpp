//===- SupportTest.cpp - Refusing ops by their schema's version -----------===//

#include "passes/Lower/Support.h"

#include "passes/Lower/Rules.h"

#include "mlir/Parser/Parser.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace mlir;
using namespace demi;
using namespace demi::lower;

/// The error for a graph of one node, or nothing.
static std::string check(const Rules &rules, OpName op, int opset) {
  MLIRContext context;
  context.loadDialect<onnx_ir::OnnxDialect>();
  std::string domain =
      op.domain.empty() ? "" : "domain \"" + op.domain.str() + "\"";
  std::string text = llvm::formatv(R"(onnx.graph opset {2} {{
      %y = onnx.node "{0}"() {1} loc("only"("{0}"))
      onnx.output "y", %y
    })",
                                   op.type, domain, opset);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  REQUIRE(module);
  auto graph = cast<onnx_ir::GraphOp>(module->getBody()->front());
  std::string error;
  ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { error = diagnostic.str(); });
  bool isSupported = succeeded(checkSupport(graph, rules));
  CHECK(isSupported == error.empty());
  return error;
}

TEST_CASE("An op is refused by its own schema, and not by the model's opset") {
  Rules rules;
  rules.add("Softmax", 11, nullptr);
  rules.add("Relu", 14, nullptr);
  CHECK(check(rules, "Softmax", 12).empty());
  CHECK(check(rules, "Relu", 27).empty());
  CHECK_THAT(check(rules, "Softmax", 20),
             Catch::Matchers::ContainsSubstring(
                 "Softmax at node 'only': opset 13 changed the op"));
}

TEST_CASE("Every rule knows its op's newest schema in the linked ONNX") {
  for (auto [domain, type] : llvm::make_first_range(Rules::get().getTable()))
    CHECK(check(Rules::get(), {domain, type}, 1000) == "");
}
