//===- RoundingTest.cpp - Kernels for AVX-512's rounding to BF16 ----------===//
//
// LLVM may move arithmetic across a rounding, and then calls functions that the
// C library lacks. Any processor can check that; few can run the code.
//
//===----------------------------------------------------------------------===//

#include "compiler/MachineCode.h"
#include "passes/Passes.h"
#include "runtime/format/CpuFeatures.h"
#include "test/unit/compiler/Cases.h"
#include "test/unit/compiler/Outcome.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

#include <catch2/catch_test_macros.hpp>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::test;

static std::string compileWithAVX512(const Graph &graph, bool hasBF16) {
  Target target = Target::parse("cpu:avx512");
  if (hasBF16)
    target.features.emplace_back("avx512bf16");
  OwningOpRef<ModuleOp> module = graph.module().clone();
  PassManager passes(graph.getContext());
  addBackendPasses(passes, "cpu:avx512", Optimizations());
  passes.addPass(createEmitCPUKernels({target.lanes}));
  REQUIRE(succeeded(passes.run(*module)));
  Block &kernels = module->getBody()->back().getRegion(0).front();
  return llvm::join(compileToObjects(kernels, target), "");
}

static void checkNativeRounding(Graph &graph, Tensors results) {
  for (Tensor &result : results)
    result = ir::cast(result, graph.getBF16Type());
  graph.finish(results);
  INFO(graph.text());
  std::string objects = compileWithAVX512(graph, /*hasBF16=*/true);
  for (const char *helper : {"__trunc", "__extend", "__float"})
    CHECK(objects.find(helper) == std::string::npos);
  if (hostHasFeature("avx512bf16"))
    CHECK(findDifference(compileAndRun(graph, "cpu"), interpret(graph)) == "");
}

TEST_CASE("AVX-512 rounds to BF16 by an instruction, at any width") {
  for (int64_t length : {1, 2, 3, 7, 8, 13, 16, 37, (1 << 15) + 45}) {
    CAPTURE(length);
    Graph graph;
    Tensor x = graph.argument(graph.drawFloats({length}));
    Tensor whole = graph.indices({length}, -999, 999);
    Tensor half = ir::cast(x, graph.getF16Type());
    Tensor isBelow = compare(Predicate::Lt, x, x * x);
    checkNativeRounding(graph, {x, -x, abs(x), unary(UnaryKind::Relu, x), whole,
                                half, isBelow, select(isBelow, x, 1.5),
                                reduce(ReduceKind::Max, x, {0})});
    if (length == 16)
      CHECK(compileWithAVX512(graph, /*hasBF16=*/true).size() <
            compileWithAVX512(graph, /*hasBF16=*/false).size());
  }
}

TEST_CASE("AVX-512 rounds the results of random graphs to BF16") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Graph graph(seed);
    checkNativeRounding(graph, buildRandomGraph(graph, 3 + seed % 12));
  }
}
