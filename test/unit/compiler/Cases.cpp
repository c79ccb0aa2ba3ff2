//===- Cases.cpp - Graphs written to reach each rule and schedule ---------===//

#include "test/unit/compiler/Cases.h"

#include <cmath>
#include <format>

using namespace mlir;
using namespace demi::ir;

namespace demi::test {

using Cases = std::vector<Case>;

static void add(Cases &cases, std::string name,
                std::function<Tensors(Graph &)> build, double tolerance = 1e-5,
                Targets targets = Targets::All) {
  cases.push_back({std::move(name), std::move(build), tolerance, targets});
}

static std::string named(std::string name, Index shape) {
  for (int64_t size : shape)
    name += " " + std::to_string(size);
  return name;
}

static Tensor softmax(Tensor x, bool zeroIfMasked = false) {
  return x.builder().make<SoftmaxOp>(x.type(), x, zeroIfMasked);
}
static Tensor normalize(Tensor x) {
  return x.builder().make<NormalizeOp>(x.type(), x, APFloat(1e-3f));
}
static Tensor dropout(Graph &g, Tensor x, int64_t stream) {
  g.randomCounter();
  return g.make<DropoutOp>(x.type(), x, APFloat(0.3f), stream);
}

static void addPointwise(Cases &cases) {
  add(cases, "unary", [](Graph &g) {
    using enum UnaryKind;
    Tensors results;
    for (UnaryKind kind : {Neg, Abs, Relu, Floor, Ceil, Round, Exp, Tanh,
                           Sigmoid, Erf, Sin, Cos})
      results.push_back(unary(kind, g.parameter({3, 17})));
    for (UnaryKind kind : {Log, Sqrt})
      results.push_back(unary(kind, g.parameter({3, 17}, 0.1, 4)));
    return results;
  });
  add(cases, "binary", [](Graph &g) {
    using enum BinaryKind;
    Tensors results;
    for (BinaryKind kind : {Add, Sub, Mul, Div, Max, Min, Pow}) {
      Tensor lhs = g.parameter({5, 7}, 0.5, 2);
      results.push_back(binary(kind, lhs, g.parameter({5, 7}, 0.5, 2)));
    }
    return results;
  });
  add(cases, "constant powers of either sign", [](Graph &g) {
    Tensor x = g.parameter({33}), y = g.parameter({33}, 0.5, 2);
    return Tensors{pow(x, 2),   pow(x, 3),    pow(x, 5),   pow(-y, -2),
                   pow(y, 0.5), pow(y, -0.5), pow(y, 1.7), pow(2, x)};
  });
  add(cases, "one value on both sides", [](Graph &g) {
    Tensor x = g.parameter({19}, 0.5, 2);
    return Tensors{x * x + x / (x + x), maximum(x, x), select(x > 1, x, x * 3)};
  });
  add(cases, "select by logic", [](Graph &g) {
    Tensor x = g.parameter({7, 9}), y = g.parameter({9});
    Tensor picks = binary(BinaryKind::Xor, (x < y) | (x >= 1), ~(y > 0));
    return Tensors{select(picks & (x <= 1.5), x, y)};
  });
  add(cases, "scalars", [](Graph &g) {
    Tensor a = g.parameter({}), b = g.parameter({1, 1});
    return Tensors{exp(a) * 3, a * b, g.parameter({1000}) * tanh(a) + b};
  });
  add(cases, "gelu", [](Graph &g) {
    Tensor x = g.parameter({3, 33}, -5, 5), y = g.parameter({3, 33}, -5, 5);
    return Tensors{g.make<GeluOp>(x.type(), x, false),
                   g.make<GeluOp>(y.type(), y, true)};
  });
  add(cases, "dropout", [](Graph &g) {
    Tensor x = g.parameter({3, 5, 17});
    return Tensors{dropout(g, x, 0), dropout(g, exp(x), 5)};
  });
}

static void addViews(Cases &cases) {
  add(cases, "broadcast", [](Graph &g) {
    Tensor x = g.parameter({5, 1, 17}), y = g.parameter({3, 1});
    return Tensors{x * y, broadcast(x, {2, 5, 4, 17})};
  });
  add(cases, "transpose", [](Graph &g) {
    Tensor x = g.parameter({3, 5, 7, 18}), y = g.parameter({33, 47});
    return Tensors{transpose(x, {0, 2, 1, 3}), transpose(x, {2, 3, 1, 0}),
                   transpose(y, {1, 0}) + g.parameter({47, 33})};
  });
  add(cases, "reshape across a transpose", [](Graph &g) {
    Tensor x = reshape(transpose(g.parameter({6, 35}), {1, 0}), {10, 21});
    return Tensors{reshape(transpose(tanh(x), {1, 0}), {2, 3, 35})};
  });
  add(cases, "slice", [](Graph &g) {
    Tensor x = g.parameter({9, 40});
    return Tensors{slice(x, 1, 3, 33), slice(x, {8, 39}, {-1, -1}, {9, 40}),
                   slice(x, {1, 38}, {3, -2}, {3, 19}), slice(x, 0, 8, 1)};
  });
  add(cases, "pad", [](Graph &g) {
    Tensor x = exp(g.parameter({4, 17}));
    return Tensors{pad(x, {1, 2}, {1, 1}, {7, 21}),
                   pad(x, {9, 1}, {-3, 2}, {11, 35}) + 1};
  });
  add(cases, "concat", [](Graph &g) {
    Tensor x = g.parameter({3, 17}), y = g.parameter({3, 1});
    return Tensors{concat({x, y, exp(x)}, 1), concat({x, -x}, 0),
                   concat({-slice(x, 1, 8, 9), slice(x, 1, 0, 8)}, 1) * x};
  });
  add(cases, "gather", [](Graph &g) {
    Tensor table = g.parameter({11, 19});
    return Tensors{gather(table, g.indices({4, 5}, -11, 10), 0),
                   gather(exp(table), g.indices({37}, -25, 25), 1),
                   gather(table, g.indices({}, 0, 10), 0)};
  });
  add(cases, "lookups in several tables", [](Graph &g) {
    Tensors results;
    for (int64_t width : {1, 12, 19}) {
      SmallVector<Value> tables;
      for (int64_t rows : {11, 1, 300})
        tables.push_back(g.argument(g.drawFloats({rows, width})));
      Value indices = g.indices({3, 37}, -25, 25);
      for (Type element : {Type(g.getF32Type()), Type(g.getF16Type())})
        results.push_back(g.make<LookupOp>(
            RankedTensorType::get({3, 37, width}, element), tables, indices));
    }
    return results;
  });
  // The order is the target's own, so this counts the uses of each row.
  add(cases, "numbered rows", [](Graph &g) {
    Value indices = g.indices({2, 300}, -70, 70);
    SmallVector<Type> types = {RankedTensorType::get(5, g.getI64Type()),
                               RankedTensorType::get(900, g.getI64Type())};
    ValueRange numbers = g.create<NumberRowsOp>(types, indices).getNumbers();
    Tensor uses = g.make<ScatterAddOp>(
        RankedTensorType::get(601, g.getF32Type()),
        g.splat(1, typeOf(indices).clone(g.getF32Type())).value(),
        g.make<LookupOp>(indices.getType(), numbers, indices).value(), 0);
    return Tensors{gather(uses, g.wrap(numbers[0]), 0),
                   gather(uses, g.wrap(numbers[1]), 0)};
  });
  add(cases, "results that are inputs, constants or repeats", [](Graph &g) {
    Tensor x = g.argument(g.drawFloats({4, 5})), y = exp(x);
    return Tensors{x, reshape(x, {20}),     y,
                   y, g.splat(3, x.type()), g.iota({4, 5}, 0)};
  });
}

static void addReductions(Cases &cases) {
  for (const Shape &axes :
       {Shape{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}})
    add(cases, named("reduce axes", axes), [=](Graph &g) {
      Tensor x = g.parameter({7, 17, 33});
      return Tensors{sum(x * x, axes), reduce(ReduceKind::Max, x - 9, axes),
                     reduce(ReduceKind::Min, x + 9, axes)};
    });
  for (const Shape &shape : {Shape{2, 100'003}, {50'021, 3}, {1000, 130}})
    add(cases, named("long sums", shape), [=](Graph &g) {
      Tensor x = g.argument(g.drawFloats(shape, 0, 2));
      return Tensors{sum(x, {0}), sum(x, {1}), x / sum(x, {0, 1})};
    });
  add(cases, "rows and columns of one square", [](Graph &g) {
    Tensor x = g.parameter({17, 17}), rows = sum(x, {1});
    return Tensors{x * rows + reshape(rows, {1, 17}), x - mean(x, {0})};
  });
}

static void addRowComposites(Cases &cases) {
  for (const Shape &shape : {Shape{5, 3}, {2, 3, 17}, {4, 64}, {3, 1000}})
    add(cases, named("row composites", shape), [=](Graph &g) {
      Tensor x = g.parameter(shape, -6, 6), gain = g.parameter(shape.back());
      return Tensors{softmax(x), g.make<LogSoftmaxOp>(x.type(), x * 2),
                     normalize(x + gain) * gain};
    });
  add(cases, "rows of one element", [](Graph &g) {
    Tensor x = g.argument(g.drawFloats({19, 1}));
    return Tensors{softmax(x), normalize(x)};
  });
  add(cases, "a very long row", [](Graph &g) {
    Tensor x = g.argument(g.drawFloats({1, 131'101}));
    return Tensors{softmax(x), normalize(x)};
  });
  add(cases, "softmax of large numbers", [](Graph &g) {
    Tensor x = g.argument(g.drawIntegers({4, 21}, 995, 1000));
    return Tensors{softmax(x), softmax(-x), g.make<LogSoftmaxOp>(x.type(), x)};
  });
  // A variance taken as E[x^2] - E[x]^2 would have no digit left.
  add(
      cases, "normalize far from zero",
      [](Graph &g) {
        return Tensors{normalize(g.argument(g.drawFloats({4, 50}, 999, 1001)))};
      },
      1e-3);
  add(cases, "masked softmax", [](Graph &g) {
    // Row 0 is masked whole.
    Tensor isSeen = g.iota({6, 19}, 1) < g.iota({6, 19}, 0) * 3;
    Tensor mask = select(isSeen, 0, -INFINITY);
    return Tensors{softmax(g.parameter({2, 6, 19}) + mask, true)};
  });
  add(cases, "cross-entropy", [](Graph &g) {
    Array labels = g.drawIntegers({3, 5, 1}, 0, 20);
    labels[2] = -100;
    labels[7] = 21;
    auto type = RankedTensorType::get(labels.shape, g.getF32Type());
    Tensor logits = g.parameter({3, 5, 21}, -8, 8);
    return Tensors{g.make<CrossEntropyOp>(type, logits,
                                          g.argument(labels, g.getI64Type()))};
  });
}

static void addBatchNorms(Cases &cases) {
  auto build = [](Graph &g, Tensor x, bool isTraining) {
    int64_t channels = x.dim(-1);
    Tensor scale = g.parameter(channels), bias = g.parameter(channels);
    Tensor mean = g.argument(g.drawFloats(channels));
    Tensor variance = g.argument(g.drawFloats(channels, 0.5, 2));
    auto op =
        g.create<BatchNormOp>(x.type(), mean.type(), mean.type(), x, scale,
                              bias, mean, variance, APFloat(1e-3f), isTraining);
    g.write(
        g.variable(Role::Statistic, "mean", Array(channels), g.getF32Type()),
        op.getMean());
    g.write(g.variable(Role::Statistic, "variance", Array(channels),
                       g.getF32Type()),
            op.getVariance());
    return Tensors{g.wrap(op.getResult())};
  };
  for (const Shape &shape : {Shape{7, 5}, {3, 9, 11, 19}})
    add(cases, named("batch norm", shape),
        [=](Graph &g) { return build(g, g.parameter(shape), true); });
  add(cases, "batch norm by running statistics",
      [=](Graph &g) { return build(g, g.parameter({3, 4, 5, 6}), false); });
  add(
      cases, "batch norm far from zero",
      [=](Graph &g) { return build(g, g.parameter({300, 5}, 299, 301), true); },
      2e-3);
}

namespace {
struct Windows {
  Shape input, kernel, strides, dilations, padsBegin, padsEnd;

  RankedTensorType resultType(Builder &b, int64_t channels) const {
    Shape shape = input;
    for (size_t i = 0; i < kernel.size(); ++i) {
      int64_t span = (kernel[i] - 1) * dilations[i] + 1;
      shape[i + 1] =
          (input[i + 1] + padsBegin[i] + padsEnd[i] - span) / strides[i] + 1;
    }
    shape.back() = channels;
    return RankedTensorType::get(shape, b.getF32Type());
  }
};
} // namespace

static void addLibraryCalls(Cases &cases) {
  for (int flags = 0; flags < 4; ++flags)
    add(cases, std::format("matmul {}", flags), [=](Graph &g) {
      bool swapsLhs = flags & 1, swapsRhs = flags & 2;
      Tensor lhs = g.parameter(swapsLhs ? Shape{2, 7, 5} : Shape{2, 5, 7});
      Tensor rhs = g.parameter(swapsRhs ? Shape{2, 3, 7} : Shape{2, 7, 3});
      return Tensors{matmul(lhs, rhs, swapsLhs, swapsRhs)};
    });
  add(cases, "attention", [](Graph &g) {
    Tensor x = g.parameter({14, 12}, -1, 1);
    auto heads = [&] {
      Tensor y = matmul(x, g.parameter({12, 12}, -0.5, 0.5));
      return transpose(reshape(y, {2, 7, 3, 4}), {0, 2, 1, 3});
    };
    Tensor q = heads(), k = heads(), v = heads();
    Tensor scores = matmul(q * 0.5, transpose(k, {0, 1, 3, 2}));
    Tensor mixed = matmul(dropout(g, softmax(scores), 1), v);
    return Tensors{
        normalize(x + reshape(transpose(mixed, {0, 2, 1, 3}), {14, 12}))};
  });

  for (const Windows &w : {
           Windows{{2, 11, 4}, {3}, {2}, {1}, {1}, {0}},
           Windows{{2, 7, 9, 6}, {3, 2}, {1, 3}, {2, 1}, {2, 0}, {1, 1}},
           Windows{{1, 8, 8, 2}, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
           Windows{{1, 4, 5, 3, 2},
                   {2, 3, 1},
                   {2, 1, 1},
                   {1, 1, 1},
                   {0, 1, 0},
                   {1, 1, 0}},
       }) {
    int64_t channels = w.input.back();
    for (int64_t groups : {1, 2})
      add(cases, named(std::format("conv in {} groups", groups), w.input),
          [=](Graph &g) {
            Shape filters = {6, channels / groups};
            llvm::append_range(filters, w.kernel);
            Tensor x = g.parameter(w.input), weight = g.parameter(filters);
            return Tensors{g.make<ConvOp>(w.resultType(g, 6), x, weight,
                                          w.strides, w.dilations, w.padsBegin,
                                          w.padsEnd, groups)};
          });
    add(cases, named("pool", w.input), [=](Graph &g) {
      using enum PoolKind;
      Tensors results;
      RankedTensorType type = w.resultType(g, channels);
      for (PoolKind kind : {Max, Average, AverageWithPadding}) {
        Type choices = kind == Max ? type.clone(g.getI32Type()) : nullptr;
        auto op = g.create<PoolOp>(type, choices, kind, g.parameter(w.input),
                                   w.kernel, w.strides, w.dilations,
                                   w.padsBegin, w.padsEnd);
        results.push_back(g.wrap(op.getResult()));
      }
      return results;
    });
  }
}

namespace {
/// An attention of 2 x 5 queries in 4 heads of 8 features.
struct Attention {
  std::string name;
  int64_t keys, groups;
  bool isPacked, isCausal;
  Shape bias;
  float ratio;

  AttentionOp build(Graph &g, function_ref<Tensor(Index)> draw) const {
    SmallVector<Value> heads = {draw({2, 5, isPacked ? 4 + 2 * groups : 4, 8})};
    while (!isPacked && heads.size() < 3)
      heads.push_back(draw({2, keys, groups, 8}));
    RankedTensorType type = typeOf(heads[0]).clone({2, 5, 4, 8});
    Value mask;
    if (!bias.empty()) {
      // The first row is masked whole, and the second in part.
      Array values = g.drawFloats(bias);
      std::fill_n(values.values.begin(), keys + 1, -INFINITY);
      mask = g.argument(values, type.getElementType());
    }
    return g.create<AttentionOp>(
        type, RankedTensorType::get({2, 4, 5, 1}, g.getF32Type()), heads, mask,
        ratio > 0 ? g.randomCounter().value() : Value(), APFloat(0.25f),
        isCausal, APFloat(ratio), /*stream=*/3);
  }
};
} // namespace

static void addCudaCalls(Cases &cases) {
  for (const Attention &a : {
           Attention{"across sequences", 7, 4, false, false, {2, 1, 5, 7}, 0},
           Attention{"in groups", 5, 2, false, true, {1, 4, 5, 5}, 0},
           Attention{"packed", 5, 1, true, true, {}, 0},
           Attention{"with dropout", 5, 4, true, false, {}, 0.3f},
       }) {
    add(
        cases, "fused attention " + a.name,
        [=](Graph &g) {
          auto draw = [&](Index shape) { return g.parameter(shape); };
          return Tensors{g.wrap(a.build(g, draw).getResult())};
        },
        1e-5, Targets::None);
    // The library draws another mask than the interpreter does.
    if (a.ratio > 0)
      continue;
    add(
        cases, "fused attention in f16 " + a.name,
        [=](Graph &g) {
          auto draw = [&](Index shape) {
            return g.argument(g.drawFloats(shape), g.getF16Type());
          };
          AttentionOp op = a.build(g, draw);
          auto backward = g.create<AttentionGradOp>(
              op.getHeads().getTypes(), op.getHeads(), op.getBias(),
              op.getCounter(), op.getScale(), op.getCausal(), op.getRatio(),
              op.getStream(), op.getResult(), op.getStatistics(),
              draw(shapeOf(op.getResult())));
          Tensors results = {g.wrap(op.getResult())};
          for (Value gradient : backward.getGradients())
            results.push_back(g.wrap(gradient));
          return results;
        },
        5e-3, Targets::Cuda);
  }
  add(
      cases, "matmul with a bias",
      [](Graph &g) {
        Tensor x = g.parameter({5, 7}), weight = g.parameter({9, 7});
        return Tensors{g.make<MatMulOp>(x.type().clone({5, 9}), x, weight,
                                        g.parameter(9), /*transpose_lhs=*/false,
                                        /*transpose_rhs=*/true)};
      },
      1e-5, Targets::Cuda);
  add(
      cases, "conv by a channels-last weight",
      [](Graph &g) {
        Windows w{{2, 7, 9, 3}, {3, 2}, {1, 2}, {1, 1}, {1, 0}, {1, 1}};
        Tensor x = g.parameter(w.input), weight = g.parameter({6, 3, 2, 3});
        return Tensors{g.make<ConvOp>(w.resultType(g, 6), x, weight, w.strides,
                                      w.dilations, w.padsBegin, w.padsEnd,
                                      /*groups=*/1,
                                      /*channels_last_weight=*/true)};
      },
      1e-5, Targets::Cuda);
}

static void addHalves(Cases &cases) {
  for (bool isF16 : {true, false})
    add(
        cases, isF16 ? "a layer in f16" : "a layer in bf16",
        [=](Graph &g) {
          Type half = isF16 ? Type(g.getF16Type()) : g.getBF16Type();
          Tensor x = g.argument(g.drawFloats({9, 35}));
          Tensor weight = g.argument(g.drawFloats({35, 35}), half);
          Tensor y = matmul(plannedCast(x, half), weight);
          y = unary(UnaryKind::Relu, y + slice(weight, 0, 0, 1));
          Tensor wide = plannedCast(y, g.getF32Type());
          return Tensors{y, plannedCast(normalize(wide + x), half),
                         sum(wide, {0})};
        },
        isF16 ? 2e-3 : 1.6e-2);
}

static void addState(Cases &cases) {
  auto state = [](Graph &g, StringRef label) {
    return g.variable(Role::Moment, label, g.drawFloats({70, 70}),
                      g.getF32Type());
  };
  add(cases, "variables that swap", [=](Graph &g) {
    VariableOp a = state(g, "a"), b = state(g, "b");
    g.write(a, g.read(b));
    g.write(b, g.read(a));
    return Tensors{g.read(a)};
  });
  add(cases, "variables that read elsewhere than they write", [=](Graph &g) {
    VariableOp a = state(g, "a"), b = state(g, "b"), c = state(g, "c");
    g.write(a, transpose(g.read(a), {1, 0}) + 1);
    g.write(b, g.read(b) - slice(g.read(b), 0, 0, 1));
    g.write(c, matmul(g.read(c), g.read(a)));
    return Tensors{sum(g.read(b), {0})};
  });
  add(cases, "an update that needs a norm of the old value", [=](Graph &g) {
    VariableOp weight = state(g, "weight"), moment = state(g, "moment");
    Tensor w = g.read(weight), m = g.read(moment) * 0.9 + w;
    g.write(moment, m);
    g.write(weight, w - m / sqrt(sum(w * m, {0, 1})));
    return Tensors{w * 2};
  });
}

Cases allCases() {
  Cases cases;
  for (auto addFamily :
       {addPointwise, addViews, addReductions, addRowComposites, addBatchNorms,
        addLibraryCalls, addCudaCalls, addHalves, addState})
    addFamily(cases);
  return cases;
}

} // namespace demi::test
