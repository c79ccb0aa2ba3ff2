//===- KernelChecks.cpp - The graphs that a GPU is checked on -------------===//

#include "test/gpu/KernelChecks.h"

#include "test/unit/compiler/Cases.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;

namespace demi::test {

using Checks = std::vector<KernelCheck>;
using Answer = KernelCheck::Answer;

static std::string named(const std::string &name, Index shape) {
  auto sizes =
      llvm::map_range(shape, [](int64_t n) { return llvm::itostr(n); });
  return name + "-" + llvm::join(sizes, "x");
}

static void addCompilerCases(Checks &checks) {
  for (const Case &test : allCases()) {
    if (test.targets == Targets::None)
      continue;
    std::string name = "case-";
    for (char letter : test.name)
      name += llvm::isAlnum(letter) ? letter : '-';
    checks.push_back(
        {name, [=](Graph &g) { g.finish(test.build(g)); }, test.tolerance});
    Graph graph;
    test.build(graph);
    if (!graph.parameters().empty())
      checks.push_back({name + "-backward",
                        [=](Graph &g) { g.finishWithGradients(test.build(g)); },
                        10 * test.tolerance});
  }
  for (unsigned seed = 0; seed < 40; ++seed)
    checks.push_back(
        {.name = "random-" + std::to_string(seed),
         .build =
             [=](Graph &g) { g.finish(buildRandomGraph(g, 3 + seed % 12)); },
         .seed = seed});
}

//===----------------------------------------------------------------------===//
// Layers of a middling size
//
// Each lies between two thin products, as it would in a network. They put it in
// half precision, and their small gradients depend on each of its elements, so
// the large tensors need not be stored with the answers.
//===----------------------------------------------------------------------===//

static constexpr int64_t thinSide = 8;

/// Multiples of 1/4, whose thin products every type holds exactly. Both back
/// ends then agree on each sign and each maximum.
static Array drawQuarters(Graph &g, Index shape) {
  Array array = g.drawIntegers(shape, -4, 4);
  for (Number &x : array.values)
    x /= 4;
  return array;
}

static Tensor weight(Graph &g, Index shape) {
  std::string label = "w" + std::to_string(g.parameters().size());
  return g.read(g.variable(Role::Parameter, label, drawQuarters(g, shape),
                           g.getF32Type()));
}

static Tensor widen(Graph &g, Index shape) {
  int64_t rows = ShapedType::getNumElements(shape.drop_back());
  Tensor thin = weight(g, {rows, thinSide});
  return reshape(matmul(thin, weight(g, {thinSide, shape.back()})), shape);
}

static Tensor narrow(Graph &g, Tensor x) {
  return matmul(reshape(x, {x.size() / x.dim(-1), x.dim(-1)}),
                weight(g, {x.dim(-1), thinSide}));
}

static void addLayer(Checks &checks, const std::string &name,
                     const std::function<Tensors(Graph &)> &build) {
  using Precision = std::pair<std::string, double>;
  for (const Precision &precision :
       {Precision{"fp32", 2e-4}, {"fp16", 3e-3}, {"bf16", 2e-2}}) {
    auto finish = [=](Graph &g) {
      g.finishWithGradients(build(g));
      if (precision.first != "fp32")
        g.transform("demi-plan-precision{precision=" + precision.first +
                    "},func.func(demi-eliminate-casts),demi-fuse-casts");
    };
    checks.push_back({"mid-" + name + "-" + precision.first, finish,
                      precision.second, Answer::CpuBackend});
  }
}

static void addRows(Checks &checks) {
  for (const Shape &shape : {Shape{2051, 5}, {515, 128}, {67, 1001}})
    addLayer(checks, named("softmax", shape), [=](Graph &g) {
      Tensor x = widen(g, shape);
      return Tensors{narrow(g, g.make<SoftmaxOp>(x.type(), x, false))};
    });
  for (const Shape &shape : {Shape{1030, 24}, {520, 768}, {9, 12'289}})
    addLayer(checks, named("layer-norm", shape), [=](Graph &g) {
      g.randomCounter();
      Tensor x = widen(g, shape), residual = widen(g, shape);
      x = residual + g.make<DropoutOp>(x.type(), x, APFloat(0.1f), 0);
      x = g.make<NormalizeOp>(x.type(), x, APFloat(1e-5f));
      Tensor gain = weight(g, shape.back()), bias = weight(g, shape.back());
      return Tensors{narrow(g, x * gain + bias)};
    });
  // Rows, words and features. The second is large enough to be padded.
  for (const Shape &sizes : {Shape{24, 20'011, thinSide}, {512, 8209, 32}})
    addLayer(checks, named("vocabulary", sizes), [=](Graph &g) {
      int64_t rows = sizes[0], last = sizes[1] - 1;
      Tensor table = weight(g, Index(sizes).drop_front());
      Tensor x = gather(table, g.indices({rows}, 0, last), 0) * 0.125;
      Array labels = g.drawIntegers({rows, 1}, 0, last);
      labels[0] = last;
      labels[1] = -100;
      return Tensors{g.make<CrossEntropyOp>(
          RankedTensorType::get(labels.shape, g.getF32Type()),
          matmul(x, table, false, true), g.argument(labels, g.getI64Type()))};
    });
}

static void addColumns(Checks &checks) {
  for (const Shape &shape : {Shape{8195, 3}, {264, 3072}})
    addLayer(checks, named("bias-gelu", shape), [=](Graph &g) {
      Tensor x = widen(g, shape);
      x = x + weight(g, shape.back());
      return Tensors{narrow(g, g.make<GeluOp>(x.type(), x, shape[0] % 2 == 1))};
    });
  for (const Shape &shape :
       {Shape{8, 28, 28, 64}, {4, 7, 7, 2048}, {3, 17, 13, 10}})
    addLayer(checks, named("batch-norm", shape), [=](Graph &g) {
      int64_t channels = shape.back();
      Tensor x = widen(g, shape), unused = g.argument(Array(channels, 1));
      Tensor scale = g.parameter(channels, 0.5, 2);
      Tensor bias = g.parameter(channels, -0.5, 0.5);
      auto op = g.create<BatchNormOp>(x.type(), unused.type(), unused.type(), x,
                                      scale, bias, unused, unused,
                                      APFloat(1e-5f), true);
      return Tensors{narrow(g, unary(UnaryKind::Relu, g.wrap(op.getResult())))};
    });
  for (const Shape &shape : {Shape{500, 96}, {2, 768}})
    addLayer(checks, named("embedding", shape), [=](Graph &g) {
      Tensor table = weight(g, shape);
      return Tensors{
          narrow(g, gather(table, g.indices({8, 130}, 0, shape[0] - 1), 0))};
    });
}

/// Each use of shared memory, with no library call: those stop racecheck.
static void addBareKernels(Checks &checks) {
  for (const Shape &shape : {Shape{48, 768}, {40, 2048}, {3, 9001}, {700, 24}})
    checks.push_back({named("bare-norms", shape),
                      [=](Graph &g) {
                        Tensor x = g.argument(g.drawFloats(shape)) *
                                   g.parameter(shape[1], 0.5, 2);
                        x = g.make<NormalizeOp>(x.type(), x, APFloat(1e-5f));
                        x = x * g.parameter(shape[1], 0.5, 2);
                        x = g.make<SoftmaxOp>(x.type(), x, false);
                        g.finishWithGradients({sum(x * x, {0})});
                      },
                      2e-4});
}

static void addWindows(Checks &checks) {
  struct Layer {
    Shape input;
    int64_t kernel, stride, channels, groups;

    RankedTensorType resultType(Builder &b) const {
      auto side = [&](int64_t size) { return (size - 1) / stride + 1; };
      return RankedTensorType::get(
          {input[0], side(input[1]), side(input[2]), channels}, b.getF32Type());
    }
  };
  auto twice = [](int64_t n) { return Shape{n, n}; };
  for (const Layer &l : {Layer{{2, 32, 32, 3}, 7, 2, 64, 1},
                         {{4, 14, 14, 64}, 3, 1, 32, 1},
                         {{4, 14, 15, 64}, 1, 2, 128, 1},
                         {{2, 12, 12, 32}, 3, 2, 32, 32}})
    addLayer(checks, named("convolution", l.input), [=](Graph &g) {
      Tensor x = widen(g, l.input);
      Tensor filters =
          weight(g, {l.channels, x.dim(-1) / l.groups, l.kernel, l.kernel});
      Shape pads = twice(l.kernel / 2);
      return Tensors{
          narrow(g, g.make<ConvOp>(l.resultType(g), x, filters, twice(l.stride),
                                   twice(1), pads, pads, l.groups))};
    });
  for (const Layer &l :
       {Layer{{4, 30, 30, 64}, 3, 2, 64, 1}, {{3, 15, 13, 10}, 3, 1, 10, 1}})
    addLayer(checks, named("pooling", l.input), [=](Graph &g) {
      Tensor x = widen(g, l.input);
      RankedTensorType type = l.resultType(g);
      Tensors results = {narrow(g, mean(x, {1, 2}))};
      for (PoolKind kind : {PoolKind::Max, PoolKind::Average}) {
        Type choices =
            kind == PoolKind::Max ? type.clone(g.getI32Type()) : nullptr;
        auto op =
            g.create<PoolOp>(type, choices, kind, x, twice(l.kernel),
                             twice(l.stride), twice(1), twice(1), twice(1));
        results.push_back(narrow(g, g.wrap(op.getResult())));
      }
      return results;
    });
}

static void addViews(Checks &checks) {
  addLayer(checks, "views", [](Graph &g) {
    Tensor x = reshape(widen(g, {4 * 66, 160}), {4, 66, 4, 40});
    Tensor turned = concat({-slice(x, 3, 20, 20), slice(x, 3, 0, 20)}, 3);
    Tensor heads = transpose(x + turned, {0, 2, 1, 3});
    return Tensors{narrow(g, matmul(heads, heads, false, true)),
                   narrow(g, tanh(transpose(x, {0, 3, 2, 1})))};
  });
}

//===----------------------------------------------------------------------===//
// Fused attention
//===----------------------------------------------------------------------===//

namespace {
struct Attention {
  /// The result, and then the gradient of each of `heads`.
  Tensors apply(Graph &g, Tensor grad) const {
    SmallVector<Value> operands(heads.begin(), heads.end());
    auto statistics = RankedTensorType::get(
        {grad.dim(0), grad.dim(2), grad.dim(1), 1}, g.getF32Type());
    APFloat scale(1 / std::sqrt(static_cast<float>(grad.dim(3))));
    Value counter = ratio == 0 ? Value() : g.randomCounter().value();
    auto forward =
        g.create<AttentionOp>(grad.type(), statistics, operands, bias, counter,
                              scale, causal, APFloat(ratio), stream);
    auto backward = g.create<AttentionGradOp>(
        ValueRange(operands).getTypes(), operands, bias, counter, scale, causal,
        APFloat(ratio), stream, forward.getResult(), forward.getStatistics(),
        grad);
    Tensors results = {g.wrap(forward.getResult())};
    for (Value gradient : backward.getGradients())
      results.push_back(g.wrap(gradient));
    return results;
  }

  Tensors heads;
  Value bias = {};
  bool causal = false;
  float ratio = 0;
  int64_t stream = 0;
};
} // namespace

/// Adds a check in each half type, which `build` gets. The library rounds the
/// weights and their gradients to that type, hence the wide tolerances.
static void addInHalves(Checks &checks, const std::string &name, Answer answer,
                        const std::function<Tensors(Graph &, Type)> &build) {
  checks.push_back({"mid-attention-" + name + "-fp16",
                    [=](Graph &g) { g.finish(build(g, g.getF16Type())); },
                    1.2e-2, answer});
  checks.push_back({"mid-attention-" + name + "-bf16",
                    [=](Graph &g) { g.finish(build(g, g.getBF16Type())); },
                    1e-1, answer});
}

static void addAttentions(Checks &checks) {
  struct Form {
    std::string name;
    int64_t batch, queries, keys, heads, groups, depth;
    bool packed, causal;
    /// What hides the keys past each row's length; 0 for no bias.
    Number hidden = 0;
    Shape bias = {};
  };
  for (const Form &f : {
           Form{"cross", 2, 40, 75, 2, 2, 32, false, false},
           {"packed-causal", 1, 200, 200, 2, 2, 64, true, true},
           {"grouped", 2, 48, 48, 4, 2, 32, true, true},
           {"padding", 2, 64, 64, 2, 2, 64, true, false, -6e4, {2, 1, 64, 64}},
           {"bias", 2, 37, 37, 3, 3, 24, false, true, -6e4, {1, 3, 37, 37}},
           {"masked-rows", 2, 32, 32, 2, 2, 32, false, false, -INFINITY,
            Shape{2, 1, 32, 32}},
       })
    addInHalves(checks, f.name, Answer::Interpreter, [=](Graph &g, Type half) {
      auto draw = [&](int64_t length, int64_t heads) {
        return g.argument(drawQuarters(g, {f.batch, length, heads, f.depth}),
                          half);
      };
      Attention attention = {.heads = {}, .causal = f.causal};
      if (f.packed)
        attention.heads = {draw(f.queries, f.heads + 2 * f.groups)};
      else
        attention.heads = {draw(f.queries, f.heads), draw(f.keys, f.groups),
                           draw(f.keys, f.groups)};
      if (f.hidden != 0) {
        Array bias = g.drawFloats(f.bias);
        // Only -inf may hide a whole row, and then it does so now and again.
        int64_t least = std::isinf(f.hidden) ? -f.keys / 4 : 1;
        for (int64_t row = 0; row < bias.size(); row += f.keys)
          for (int64_t key = std::max<int64_t>(0, g.drawInteger(least, f.keys));
               key < f.keys; ++key)
            bias[row + key] = f.hidden;
        attention.bias = g.argument(bias, half);
      }
      return attention.apply(g, draw(f.queries, f.heads));
    });
}

/// The library draws the masks, so no other back end knows them. But with the
/// identity for v and for the result's gradient, the result is the weights
/// after dropout, and v's gradient is their transpose. The graph runs twice.
static Tensors countFaultsOfDropout(Graph &g, Type half) {
  constexpr float ratio = 0.25;
  Shape shape = {2, 64, 2, 64};
  Tensor identity = g.argument(
      reference::tabulate(shape, [](Index i) { return i[1] == i[3]; }), half);
  Tensors heads = {g.argument(drawQuarters(g, shape), half),
                   g.argument(drawQuarters(g, shape), half), identity};
  auto apply = [&](float ratio, int64_t stream) {
    Attention attention = {.heads = heads, .ratio = ratio, .stream = stream};
    Tensors results = attention.apply(g, identity);
    return std::pair(cast(results[0], g.getF32Type()),
                     transpose(cast(results[3], g.getF32Type()), {0, 3, 2, 1}));
  };
  auto [weights, inBackward] = apply(ratio, 3);
  Tensor plain = apply(0, 0).first, kept = select(weights > 0, 1, 0);
  VariableOp last =
      g.variable(Role::Moment, "last", Array(shape), g.getF32Type());
  Tensor keptLast = g.read(last);
  g.write(last, kept);

  auto countFar = [](Tensor x, Tensor y) {
    return reduceAll(ReduceKind::Sum, select(abs(x - y) <= 0.03 * y, 0, 1));
  };
  // Five standard deviations or more.
  auto isMeanFar = [](Tensor x, double expected) {
    Tensor mean = reduceAll(ReduceKind::Sum, x) / static_cast<double>(x.size());
    return select(abs(mean - expected) < 0.03, 0, 1);
  };
  auto areRelated = [&](Tensor a, Tensor b) {
    return isMeanFar(abs(a - b), 2 * ratio * (1 - ratio));
  };
  return {isMeanFar(kept, 1 - ratio),
          countFar(weights, kept * plain / (1 - ratio)),
          countFar(inBackward, weights),
          areRelated(kept, keptLast),
          areRelated(kept, select(apply(ratio, 4).first > 0, 1, 0)),
          areRelated(slice(kept, 0, 0, 1), slice(kept, 0, 1, 1)),
          areRelated(slice(kept, 2, 0, 1), slice(kept, 2, 1, 1))};
}

Checks allKernelChecks() {
  Checks checks;
  for (auto addFamily : {addCompilerCases, addRows, addColumns, addBareKernels,
                         addWindows, addViews, addAttentions})
    addFamily(checks);
  addInHalves(checks, "dropout", Answer::Zeros, countFaultsOfDropout);
  return checks;
}

} // namespace demi::test
