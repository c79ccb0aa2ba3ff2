//===- TablesTest.cpp - Grouped lookups and compact gradients -------------===//

#include "passes/Tables/Passes.h"
#include "runtime/format/Validation.h"
#include "test/unit/compiler/Outcome.h"

#include "mlir/Pass/PassManager.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::test;

static void rewriteTables(Graph &graph) {
  PassManager passes(graph.getContext());
  passes.addNestedPass<func::FuncOp>(createGroupLookups());
  passes.addNestedPass<func::FuncOp>(createCompactGradients());
  REQUIRE(succeeded(passes.run(graph.module())));
}

template <typename Op>
static size_t count(const Graph &graph) {
  return llvm::range_size(graph.function().getOps<Op>());
}

/// Tables that are large or small, shared or tied, and looked up alike or not.
static Tensors drawRecommender(Graph &g) {
  auto isDrawn = [&](int64_t odds) { return g.drawInteger(1, odds) == 1; };
  int64_t tables = g.drawInteger(1, 11), batch = g.drawInteger(1, 4);
  int64_t width = g.drawInteger(6, 12), bag = isDrawn(2) ? 1 : 2;
  int64_t mostRows = isDrawn(3) ? 4 : tables < 4 ? 900 : 60;
  bool areColumns = isDrawn(2), areShuffled = isDrawn(3), isOne = isDrawn(5);
  bool areWeighted = isDrawn(3), recurs = isDrawn(6);
  Tensor columns = g.indices({batch, tables * bag}, -9, mostRows), table;
  SmallVector<Tensor> parts = {g.parameter({batch, 1, width})};
  Tensors results;
  for (int64_t i : llvm::seq(tables)) {
    if (i == 0 || !(isOne || isDrawn(12)))
      table = g.parameter({g.drawInteger(1, mostRows), width});
    int64_t column = areShuffled ? g.drawInteger(0, tables - 1) : i;
    Tensor rows = gather(table,
                         areColumns ? slice(columns, 1, column * bag, bag)
                                    : g.indices({batch, bag}, -9, mostRows),
                         0);
    if (areWeighted)
      rows = rows * g.argument(g.drawFloats({batch, bag, 1})) *
             static_cast<double>(i + 2);
    rows = mean(rows, {1});
    parts.push_back(recurs ? rows + parts.back() : rows);
    if (isDrawn(16))
      results.push_back(sum(table * table, {1}));
  }
  results.push_back(concat(parts, g.drawInteger(0, 2)));
  return results;
}

TEST_CASE("Tables keep their values and their gradients") {
  size_t lookups = 0, numberings = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Graph graph(seed);
    graph.finishWithGradients(drawRecommender(graph));
    Outcome expected = interpret(graph);
    rewriteTables(graph);
    lookups += count<LookupOp>(graph);
    numberings += count<NumberRowsOp>(graph);
    INFO(graph.text());
    REQUIRE(findDifference(interpret(graph), expected, 1e-5) == "");
    if (seed >= 8)
      continue;
    std::vector<std::string> targets = simulatedTargets({90});
    targets.emplace_back("cpu");
    for (const std::string &target : targets)
      CHECK(findDifference(compileAndRun(graph, target, /*threads=*/3),
                           expected, 1e-4) == "");
  }
  CHECK(lookups > 100);
  CHECK(numberings > 30);
}

static void buildTables(Graph &graph, int64_t tables, int64_t batch) {
  Tensor columns = graph.indices({batch, tables}, 0, 99);
  SmallVector<Tensor> parts;
  for (int64_t i : llvm::seq(tables))
    parts.push_back(gather(graph.parameter({3 * batch + i, 8}),
                           slice(columns, 1, i, 1), 0));
  graph.finishWithGradients({concat(parts, 1)});
  rewriteTables(graph);
}

TEST_CASE("Any number of tables takes the same library calls") {
  for (int64_t tables : {4, 300}) {
    Graph graph;
    buildTables(graph, tables, /*batch=*/4);
    CHECK(count<LookupOp>(graph) == 2);
    CHECK(count<NumberRowsOp>(graph) == 1);
    CHECK(count<ScatterAddOp>(graph) == 1);
  }
}

TEST_CASE("Tables give the same bits on any number of threads") {
  Graph graph;
  buildTables(graph, /*tables=*/5, /*batch=*/701);
  Program program = compile(graph, "cpu");
  CHECK(findDifference(run(graph, program, 7), run(graph, program, 1)) == "");
}

TEST_CASE("A damaged launch of tables is refused") {
  using Launch = format::LaunchT;
  using enum format::Operation;
  Graph graph;
  buildTables(graph, /*tables=*/4, /*batch=*/4);
  Program program = compile(graph, "cpu");
  validate(program, "a.demi");
  auto check = [&](format::Operation kind, void (*damage)(Launch &),
                   const char *cause) {
    auto &launch = *llvm::find_if(
        program.description.entries[0]->launches,
        [&](const auto &each) { return each->operation.type == kind; });
    Launch intact = *launch;
    damage(*launch);
    CHECK_THROWS_WITH(validate(program, "a.demi"),
                      Catch::Matchers::ContainsSubstring(cause));
    *launch = intact;
  };
  for (format::Operation kind : {Lookup, NumberRows}) {
    check(kind, [](Launch &l) { l.inputs.clear(); }, "number of buffers");
    check(kind, [](Launch &l) { --l.inputs.back()->shape[0]; }, "shapes");
    check(
        kind,
        [](Launch &l) { l.inputs.back()->type = format::ElementType::F32; },
        "types");
    check(kind, [](Launch &l) { l.outputs[0]->shape[0] = 0; }, "no rows");
  }
  check(Lookup, [](Launch &l) { --l.inputs[1]->shape[1]; }, "shapes");
  check(Lookup, [](Launch &l) { l.inputs[1]->shape = {}; }, "no rows");
  check(
      NumberRows,
      [](Launch &l) { l.outputs[1]->type = format::ElementType::F32; },
      "types");
}
