//===- LibraryTest.cpp - The passes that serve GPU libraries --------------===//
//
// Each pass must do its rewrite, and keep the values and the gradients.
//
//===----------------------------------------------------------------------===//

#include "test/unit/compiler/Cases.h"
#include "test/unit/compiler/Outcome.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::test;

using Build = std::function<Tensors(Graph &)>;

/// Leaves in `graph` the training step that `passes` make before autodiff.
static void checkStep(Graph &graph, StringRef passes, const Build &build) {
  Graph original;
  original.finishWithGradients(build(original));
  graph.finishWithGradients(build(graph), passes);
  INFO(graph.text());
  REQUIRE(findDifference(interpret(graph), interpret(original), 1e-4) == "");
}

template <typename Op>
static SmallVector<Op> findAll(const Graph &graph) {
  return llvm::to_vector(graph.function().getOps<Op>());
}

static constexpr int64_t batch = 4, length = 16, heads = 4, width = 8;
static constexpr StringLiteral recognize =
    "func.func(demi-simplify),demi-recognize-attention";

static Tensor project(Graph &g, Tensor x, int64_t columns) {
  Tensor y =
      matmul(x, transpose(g.parameter({columns, x.dim(1)}, -0.4, 0.4), {1, 0}));
  return y + g.parameter(columns, -0.5, 0.5);
}

static Tensor splitHeads(Tensor x) {
  return transpose(reshape(x, {batch, length, x.dim(1) / width, width}),
                   {0, 2, 1, 3});
}

static Tensor joinHeads(Tensor y) {
  return reshape(transpose(y, {0, 2, 1, 3}), {batch * length, heads * width});
}

static Tensor attend(Graph &g, Tensor q, Tensor k, Tensor v,
                     function_ref<Tensor(Tensor)> mask = nullptr) {
  Tensor scores = matmul(q * 0.75, moveAxis(k, -1, -2) * 0.5) / 1.25;
  scores = mask ? mask(scores) : scores;
  Tensor p = g.make<SoftmaxOp>(scores.value(), /*zero_if_masked=*/true);
  g.randomCounter();
  return matmul(g.make<DropoutOp>(p.value(), APFloat(0.3F), /*stream=*/2), v);
}

/// Attention on three projections of one input, as BERT has it.
static Tensor selfAttend(Graph &g, function_ref<Tensor(Tensor)> mask) {
  Tensor x = g.parameter({batch * length, 6});
  Tensor q = splitHeads(project(g, x, heads * width));
  Tensor k = splitHeads(matmul(x, g.parameter({heads * width, 6}, -0.4, 0.4),
                               /*transposeLhs=*/false, /*transposeRhs=*/true));
  Tensor v = splitHeads(project(g, x, heads * width));
  return joinHeads(attend(g, q, k, v, mask));
}

TEST_CASE("Masks keep their meaning, in their smallest form") {
  using Mask = std::function<Tensor(Graph &, Tensor)>;
  auto isPast = [](Graph &g, double ahead = 0) {
    return g.iota({1, length}, 1) <= g.iota({length, 1}, 0) + ahead;
  };
  // Sequences of 16, 11, 6 and 1 tokens, padded at their end or their start.
  auto isToken = [](Graph &g, bool padsStart) {
    Array flags =
        demi::reference::tabulate({batch, 1, 1, length}, [&](Index i) {
          return (padsStart ? length - 1 - i[3] : i[3]) < length - 5 * i[0];
        });
    return broadcast(g.argument(flags, g.getI64Type()) > 0.0,
                     {batch, 1, length, length});
  };
  struct Expectation {
    std::string name;
    Mask mask;
    bool isCausal;
    /// In training it has a row for each query.
    Shape bias;
  };
  for (const Expectation &test : std::vector<Expectation>{
           {"all seen",
            [&](Graph &g, Tensor x) {
              return select(isPast(g, length), x, -INFINITY);
            },
            false,
            {}},
           {"causal",
            [&](Graph &g, Tensor x) { return select(~isPast(g), -1e4, x); },
            true,
            {}},
           {"one key ahead",
            [&](Graph &g, Tensor x) {
              return x + select(isPast(g, 1), 0.0, -FLT_MAX);
            },
            false,
            {1, 1, length, length}},
           {"padding, before a scale",
            [&](Graph &g, Tensor x) {
              return (x - select(isToken(g, false), 0.0, 1e9)) * 2;
            },
            false,
            {batch, 1, length, length}},
           {"causal and padding, with rows that see nothing",
            [&](Graph &g, Tensor x) {
              return x + select(isToken(g, true) & isPast(g), 0.0, -INFINITY);
            },
            true,
            {batch, 1, length, length}},
           {"causal with slopes",
            [&](Graph &g, Tensor x) {
              Tensor slopes = g.argument(g.drawFloats({heads, 1, length}));
              return select(isPast(g), x + slopes, -INFINITY);
            },
            true,
            {1, heads, length, length}},
       })
    DYNAMIC_SECTION(test.name) {
      Graph graph;
      checkStep(graph, recognize, [&](Graph &g) {
        return Tensors{
            selfAttend(g, [&](Tensor x) { return test.mask(g, x); })};
      });
      REQUIRE(findAll<AttentionOp>(graph).size() == 1);
      AttentionOp op = findAll<AttentionOp>(graph).front();
      CHECK(op.getCausal() == test.isCausal);
      CHECK((op.getBias() ? Shape(shapeOf(op.getBias())) : Shape()) ==
            test.bias);
      CHECK(findAll<TransposeOp>(graph).empty());
    }
}

TEST_CASE("Heads are found in any layout") {
  struct Expectation {
    std::string name;
    Build build;
    Shape lastHeads;
    bool needsCopies = false;
  };
  auto repeat = [](Tensor x) {
    return reshape(broadcast(reshape(x, {batch, 2, 1, length, width}),
                             {batch, 2, 2, length, width}),
                   {batch, heads, length, width});
  };
  for (const Expectation &test : std::vector<Expectation>{
           {"packed and grouped",
            [&](Graph &g) {
              Tensor x = g.parameter({batch * length, 8 * width});
              auto take = [&](int64_t first, int64_t count) {
                return splitHeads(slice(x, 1, first * width, count * width));
              };
              return Tensors{joinHeads(attend(g, take(0, 4), repeat(take(4, 2)),
                                              repeat(take(6, 2))))};
            },
            {batch, length, 8, width}},
           {"slices in another order",
            [&](Graph &g) {
              Tensor x = g.parameter({batch * length, 3 * heads * width});
              auto take = [&](int64_t i) {
                return splitHeads(
                    slice(x, 1, i * heads * width, heads * width));
              };
              return Tensors{joinHeads(attend(g, take(1), take(0), take(2)))};
            },
            {batch, length, heads, width},
            true},
           {"positions first, and one batch axis",
            [&](Graph &g) {
              auto draw = [&](int64_t count) {
                return moveAxis(g.parameter({count, 6, width}), 0, 1);
              };
              Tensor q = draw(5), k = draw(7), v = draw(7);
              return Tensors{moveAxis(attend(g, q, k, v * 3), 0, 1)};
            },
            {1, 7, 6, width}},
           {"heads first, and keys that the batch shares",
            [&](Graph &g) {
              Tensor q = g.parameter({2, 3, 5, width});
              Tensor k =
                  broadcast(g.parameter({3, 7, width}), {2, 3, 7, width});
              return Tensors{attend(g, q, k, g.parameter(k.shape()))};
            },
            {2, 7, 3, width},
            true},
       })
    DYNAMIC_SECTION(test.name) {
      Graph graph;
      checkStep(graph, recognize, test.build);
      REQUIRE(findAll<AttentionOp>(graph).size() == 1);
      CHECK(Shape(shapeOf(findAll<AttentionOp>(graph)[0].getHeads().back())) ==
            test.lastHeads);
      size_t copies =
          findAll<TransposeOp>(graph).size() + findAll<SliceOp>(graph).size();
      CHECK((copies > 0) == test.needsCopies);
    }
}

TEST_CASE("Merged projections and fused biases keep values and gradients") {
  Graph graph;
  checkStep(graph,
            recognize.str() +
                ",demi-merge-projections,func.func(demi-fuse-biases)",
            [](Graph &g) { return Tensors{selfAttend(g, nullptr)}; });
  // One product forward, and two backward.
  REQUIRE(findAll<MatMulOp>(graph).size() == 3);
  CHECK(findAll<MatMulOp>(graph).front().getBias());
}

TEST_CASE("Padded products keep values and gradients") {
  bool isFlipped = GENERATE(false, true);
  Graph graph;
  checkStep(graph, "demi-pad-products{least-work=0}", [&](Graph &g) {
    Tensor x = g.parameter({34, 35}, -1, 1);
    Tensor hidden =
        tanh(matmul(x, g.parameter({35, 35}, -1, 1), false, isFlipped));
    Tensor weight =
        g.parameter(isFlipped ? Shape{37, 35} : Shape{35, 37}, -1, 1);
    Tensor logits =
        reshape(matmul(hidden, weight, false, isFlipped), {2, 17, 37});
    logits = slice(logits + g.parameter(37), /*axis=*/1, 0, 16) / 2;
    Array labels = g.drawIntegers({2, 16, 1}, 0, 36);
    labels[1] = -100;
    labels[2] = 38;
    return Tensors{g.make<CrossEntropyOp>(logits.type().clone(labels.shape),
                                          logits,
                                          g.argument(labels, g.getI64Type()))};
  });
  CHECK(shapeOf(findAll<CrossEntropyOp>(graph)[0].getLogits()).back() == 40);
  for (MatMulOp product : findAll<MatMulOp>(graph))
    for (Value operand : product->getOperands())
      CHECK(shapeOf(operand).back() == 40);
}

TEST_CASE("Laid-out convolutions keep their values") {
  for (const Case &test : allCases()) {
    if (!StringRef(test.name).starts_with("conv"))
      continue;
    for (StringRef plan :
         {"", "demi-plan-precision,func.func(demi-eliminate-casts)"})
      DYNAMIC_SECTION(test.name << " " << plan.str()) {
        Graph graph;
        graph.finishWithGradients(test.build(graph));
        graph.transform(plan);
        Outcome expected = interpret(graph);
        graph.transform("func.func(demi-lay-out-convolutions)");
        CHECK(findDifference(interpret(graph), expected) == "");
        ConvOp conv = findAll<ConvOp>(graph).front();
        CHECK(conv.getChannelsLastWeight());
        CHECK(shapeOf(conv).back() ==
              (!plan.empty() && conv.getGroups() == 1 ? 8 : 6));
      }
  }
}

TEST_CASE("Transposes cancel only where no element moves") {
  Shape first = {0, 1, 2, 3};
  do {
    CAPTURE(first[0], first[1], first[2], first[3]);
    Graph graph;
    checkStep(graph, "func.func(demi-cancel-transposes)", [&](Graph &g) {
      Tensor x = transpose(g.parameter({2, 2, 2, 2}), first);
      return Tensors{transpose(reshape(x, {2, 2, 4}), {0, 2, 1})};
    });
    CHECK(findAll<TransposeOp>(graph).empty() == (first == Shape{0, 3, 1, 2}));
  } while (std::ranges::next_permutation(first).found);
}
