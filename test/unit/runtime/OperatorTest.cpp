//===- OperatorTest.cpp - Each operation against plain loops --------------===//

#include "runtime/format/Text.h"
#include "test/unit/runtime/Programs.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using enum ElementType;

namespace {

/// Every pair of an operand type and a result type that a product takes.
constexpr std::pair<ElementType, ElementType> productTypes[] = {
    {F32, F32}, {F16, F16}, {F16, F32}, {BF16, BF16}, {BF16, F32}};

int64_t pick(std::mt19937 &random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random() % choices.size()];
}

Shape coordinatesOf(int64_t index, const Shape &shape) {
  Shape coordinates(shape.size());
  for (size_t i = shape.size(); i-- > 0; index /= shape[i])
    coordinates[i] = index % shape[i];
  return coordinates;
}

/// A window over the spatial axes of x.
struct Geometry {
  Shape x, kernel;
  WindowT window;

  Geometry(Shape x, Shape kernel, Shape strides, Shape dilations,
           Shape padsBegin, Shape padsEnd)
      : x(std::move(x)), kernel(std::move(kernel)) {
    window.strides = std::move(strides);
    window.dilations = std::move(dilations);
    window.pads_begin = std::move(padsBegin);
    window.pads_end = std::move(padsEnd);
  }

  explicit Geometry(std::mt19937 &random) {
    for (int64_t axes = pick(random, {1, 2, 2, 3}), i = 0; i < axes; ++i) {
      kernel.push_back(pick(random, {1, 2, 3, 3}));
      window.strides.push_back(pick(random, {1, 1, 2, 3}));
      window.dilations.push_back(pick(random, {1, 1, 1, 2}));
      window.pads_begin.push_back(pick(random, {0, 0, 1, 1, 3}));
      window.pads_end.push_back(pick(random, {0, 0, 1, 1, 2}));
      int64_t least = reach(i) - window.pads_begin[i] - window.pads_end[i];
      x.push_back(std::max<int64_t>(least, 1) + random() % (12 / axes));
    }
  }

  int64_t reach(size_t i) const {
    return (kernel[i] - 1) * window.dilations[i] + 1;
  }

  Shape y() const {
    Shape sizes(x.size());
    for (size_t i = 0; i < x.size(); ++i)
      sizes[i] = (x[i] + window.pads_begin[i] + window.pads_end[i] - reach(i)) /
                     window.strides[i] +
                 1;
    return sizes;
  }

  /// A position of x and the position of the kernel that lies on it.
  struct Tap {
    int64_t x, kernel;
  };

  std::vector<Tap> taps(int64_t yPosition) const {
    std::vector<Tap> result;
    Shape at = coordinatesOf(yPosition, y());
    for (int64_t k = 0; k < elementCount(kernel); ++k) {
      Shape offsets = coordinatesOf(k, kernel);
      int64_t position = 0;
      bool isInside = true;
      for (size_t i = 0; i < x.size(); ++i) {
        int64_t coordinate = at[i] * window.strides[i] - window.pads_begin[i] +
                             offsets[i] * window.dilations[i];
        isInside &= coordinate >= 0 && coordinate < x[i];
        position = position * x[i] + coordinate;
      }
      if (isInside)
        result.push_back({position, k});
    }
    return result;
  }

  std::string describe() const {
    return "x " + formatShape(x) + " kernel " + formatShape(kernel) +
           " strides " + formatShape(window.strides) + " dilations " +
           formatShape(window.dilations) + " pads " +
           formatShape(window.pads_begin) + formatShape(window.pads_end);
  }
};

Shape activationShape(int64_t batch, Shape spatial, int64_t channels) {
  spatial.insert(spatial.begin(), batch);
  spatial.push_back(channels);
  return spatial;
}

Tensor multiply(const Tensor &lhs, const Tensor &rhs, ElementType resultType) {
  Tensor result = {resultType, {lhs.shape[0], rhs.shape[1]}};
  return run(MatMulT(), {lhs, rhs}, {result})[0];
}

void checkMatMul(Shape batch, int64_t m, int64_t k, int64_t n,
                 std::mt19937 &random) {
  auto shapeOf = [&](int64_t rows, int64_t columns, bool isTransposed) {
    Shape shape = batch;
    shape.push_back(isTransposed ? columns : rows);
    shape.push_back(isTransposed ? rows : columns);
    return shape;
  };
  for (int transposes = 0; transposes < 4; ++transposes) {
    MatMulT op;
    op.transpose_lhs = transposes & 1;
    op.transpose_rhs = transposes & 2;
    Tensor lhs = randomTensor(F32, shapeOf(m, k, op.transpose_lhs), random);
    Tensor rhs = randomTensor(F32, shapeOf(k, n, op.transpose_rhs), random);
    Tensor expected = {F32, shapeOf(m, n, false)};
    for (int64_t index = 0; index < std::ssize(expected.values); ++index) {
      int64_t b = index / n / m, i = index / n % m, j = index % n;
      for (int64_t l = 0; l < k; ++l)
        expected.values[index] +=
            lhs.values[b * m * k + (op.transpose_lhs ? l * m + i : i * k + l)] *
            rhs.values[b * k * n + (op.transpose_rhs ? j * k + l : l * n + j)];
    }
    for (auto [type, resultType] : productTypes) {
      int threads = pick(random, {1, 2, 3});
      CAPTURE(batch, m, k, n, transposes, type, resultType, threads);
      lhs.type = rhs.type = type;
      expected.type = resultType;
      CHECK(difference(run(op, {lhs, rhs}, {expected}, threads)[0], expected) ==
            "");
    }
  }
}

void checkConvolution(const Geometry &geometry, int64_t batch, int64_t groups,
                      int64_t groupInputs, int64_t groupOutputs,
                      std::mt19937 &random) {
  int64_t inputs = groups * groupInputs, outputs = groups * groupOutputs;
  Shape weightShape = geometry.kernel;
  weightShape.insert(weightShape.begin(), {outputs, groupInputs});
  Tensor x =
      randomTensor(F32, activationShape(batch, geometry.x, inputs), random);
  Tensor w = randomTensor(F32, weightShape, random);
  Tensor dy =
      randomTensor(F32, activationShape(batch, geometry.y(), outputs), random);
  Tensor y = {F32, dy.shape}, dx = {F32, x.shape}, dw = {F32, w.shape};

  int64_t xSize = elementCount(geometry.x), ySize = elementCount(geometry.y());
  int64_t kernelSize = elementCount(geometry.kernel);
  for (int64_t position = 0; position < batch * ySize; ++position) {
    for (Geometry::Tap tap : geometry.taps(position % ySize)) {
      for (int64_t pair = 0; pair < outputs * groupInputs; ++pair) {
        int64_t o = pair / groupInputs;
        int64_t c = o / groupOutputs * groupInputs + pair % groupInputs;
        int64_t xi = (position / ySize * xSize + tap.x) * inputs + c;
        int64_t wi = pair * kernelSize + tap.kernel,
                yi = position * outputs + o;
        y.values[yi] += x.values[xi] * w.values[wi];
        dx.values[xi] += dy.values[yi] * w.values[wi];
        dw.values[wi] += x.values[xi] * dy.values[yi];
      }
    }
  }

  ConvolutionT op;
  op.window = std::make_unique<WindowT>(geometry.window);
  op.groups = groups;
  auto check = [&](Direction direction, Tensor first, Tensor second,
                   Tensor expected) {
    op.direction = direction;
    for (auto [type, resultType] : productTypes) {
      int threads = pick(random, {1, 2, 3});
      CAPTURE(geometry.describe(), batch, groups, groupInputs, groupOutputs,
              direction, type, resultType, threads);
      first.type = second.type = type;
      expected.type = resultType;
      CHECK(difference(run(op, {first, second}, {expected}, threads)[0],
                       expected) == "");
    }
  };
  check(Direction::Forward, x, w, y);
  check(Direction::InputGradient, dy, w, dx);
  check(Direction::WeightGradient, x, dy, dw);
}

PoolT poolOf(PoolKind kind, const Geometry &geometry) {
  PoolT op;
  op.kind = kind;
  op.kernel = geometry.kernel;
  op.window = std::make_unique<WindowT>(geometry.window);
  return op;
}

void checkPool(PoolKind kind, const Geometry &geometry, const Tensor &x,
               std::mt19937 &random) {
  int64_t batch = x.shape.front(), channels = x.shape.back();
  int64_t xSize = elementCount(geometry.x), ySize = elementCount(geometry.y());
  Tensor dy = randomTensor(
      x.type, activationShape(batch, geometry.y(), channels), random);
  Tensor y = {x.type, dy.shape}, dx = {x.type, x.shape};
  for (int64_t yi = 0; yi < std::ssize(y.values); ++yi) {
    std::vector<int64_t> window;
    for (Geometry::Tap tap : geometry.taps(yi / channels % ySize))
      window.push_back((yi / channels / ySize * xSize + tap.x) * channels +
                       yi % channels);
    double divisor = kind == PoolKind::Average ? window.size()
                                               : elementCount(geometry.kernel);
    if (kind == PoolKind::Max && window.empty()) {
      y.values[yi] = -INFINITY;
    } else if (kind == PoolKind::Max) {
      window = {*std::ranges::max_element(
          window, {}, [&](int64_t xi) { return x.values[xi]; })};
      divisor = 1;
    }
    for (int64_t xi : window) {
      y.values[yi] += x.values[xi] / divisor;
      dx.values[xi] += dy.values[yi] / divisor;
    }
  }

  CAPTURE(kind, geometry.describe(), x.shape, x.type);
  // A quotient near a tie may round either way.
  double tolerance = kind == PoolKind::Max ? 0
                     : x.type == F32       ? 1e-5
                     : x.type == F16       ? 1e-3
                                           : 8e-3;
  PoolT op = poolOf(kind, geometry);
  CHECK(difference(run(op, {x}, {y})[0], y, tolerance) == "");
  std::vector<Tensor> gradientInputs = {dy};
  if (kind == PoolKind::Max) {
    // As F32, small integers are denormals, which a double holds exactly.
    std::vector<Tensor> results = run(op, {x}, {y, {F32, y.shape}});
    CHECK(difference(results[0], y) == "");
    gradientInputs.push_back(results[1]);
  }
  op.direction = Direction::InputGradient;
  CHECK(difference(run(op, gradientInputs, {dx})[0], dx, tolerance) == "");
}

} // namespace

TEST_CASE("matrix products equal plain loops") {
  std::mt19937 random(1);
  for (int i = 0; i < 12; ++i) {
    auto size = [&] { return pick(random, {1, 2, 3, 7, 16, 33, 70}); };
    int64_t m = size(), k = size(), n = size();
    checkMatMul(Shape(i % 3, 2 + i % 2), m, k, n, random);
  }
  checkMatMul({}, 130, 515, 97, random);
  checkMatMul({2, 3}, 128, 32, 128, random);
}

TEST_CASE("products that are cut into blocks equal plain loops") {
  std::mt19937 random(10);
  // Rows, columns, both, and the batch; each with a shorter or longer last one.
  checkMatMul({}, 321, 1025, 3, random);
  checkMatMul({2}, 3, 5, 2050, random);
  checkMatMul({}, 580, 2, 1100, random);
  checkMatMul({7}, 1, 320, 321, random);
  // Wide enough for FP32 to copy its right operand.
  checkMatMul({}, 64, 129, 601, random);
}

TEST_CASE("a product adds its bias before it rounds") {
  std::mt19937 random(11);
  int64_t m = GENERATE(1, 5), k = 9, n = GENERATE(1, 35, 1100);
  for (auto [type, resultType] : productTypes) {
    CAPTURE(m, n, type, resultType);
    Tensor lhs = randomTensor(type, {m, k}, random);
    Tensor rhs = randomTensor(type, {k, n}, random);
    Tensor bias = randomTensor(resultType, {n}, random);
    Tensor expected = multiply(lhs, rhs, F32);
    expected.type = resultType;
    for (int64_t i = 0; i < m * n; ++i)
      expected.values[i] += bias.values[i % n];
    CHECK(difference(run(MatMulT(), {lhs, rhs, bias}, {expected})[0],
                     expected) == "");
  }
}

TEST_CASE("an empty product is zero") {
  std::mt19937 random(2);
  checkMatMul({}, 3, 0, 5, random);
  checkMatMul({}, 0, 3, 5, random);
  checkMatMul({0}, 2, 3, 5, random);
  checkConvolution({{4}, {3}, {1}, {1}, {0}, {0}}, 0, 1, 2, 2, random);
}

TEST_CASE("a product's result rounds to nearest even") {
  ElementType type = GENERATE(F16, BF16);
  double unit = type == F16 ? 0x1p-10 : 0x1p-7;
  Tensor lhs = {
      type, {3, 2}, {1, unit / 2, 1 + unit, unit / 2, 1, unit * 3 / 4}};
  CHECK(multiply(lhs, {type, {2, 1}, {1, 1}}, type).values ==
        std::vector<double>{1, 1 + 2 * unit, 1 + unit});
}

TEST_CASE("FP16 overflows and underflows as FP16") {
  Tensor lhs = {F16, {4, 1}, {256, -256, 0x1p-24, 0x1p-14}};
  Tensor rhs = {F16, {1, 3}, {256, 1, 0x1p-11}};
  CHECK(multiply(lhs, rhs, F16).values ==
        std::vector<double>{INFINITY, 256, 0x1p-3, -INFINITY, -256, -0x1p-3,
                            0x1p-16, 0x1p-24, 0, 0x1p-6, 0x1p-14, 0});
  CHECK(multiply(lhs, rhs, F32).values[0] == 65536);
}

TEST_CASE("an FP32 product keeps every bit") {
  CHECK(multiply({F32, {1, 2}, {1 + 0x1p-23, 0}}, {F32, {2, 1}, {1, 1}}, F32)
            .values[0] == 1 + 0x1p-23);
}

TEST_CASE("inf and NaN reach the results of their own sample, and no other") {
  double bad = GENERATE(INFINITY, NAN);
  for (auto [type, resultType] : productTypes) {
    CAPTURE(bad, type, resultType);
    // An odd depth puts the next row beside the last pair of a BF16 product.
    Tensor lhs = {type, {3, 3}, {1, 1, 1, bad, 1, 1, 1, 1, 1}};
    Tensor ones = {type, {3, 1}, {1, 1, 1}};
    Tensor expected = {resultType, {3, 1}, {3, bad, 3}};
    CHECK(difference(multiply(lhs, ones, resultType), expected) == "");

    ConvolutionT op;
    op.groups = 1;
    op.window = std::make_unique<WindowT>(
        Geometry({3}, {1}, {1}, {1}, {0}, {0}).window);
    ones.shape = {1, 3, 1};
    lhs.shape = {3, 1, 3};
    expected.shape = {3, 1, 1};
    CHECK(difference(run(op, {lhs, ones}, {expected})[0], expected) == "");
  }
}

TEST_CASE("convolutions and their gradients equal plain loops") {
  std::mt19937 random(3);
  for (int i = 0; i < 30; ++i) {
    Geometry geometry(random);
    int64_t batch = pick(random, {1, 3}), groups = pick(random, {1, 1, 2, 5});
    int64_t inputs = pick(random, {1, 3, 16, 21});
    checkConvolution(geometry, batch, groups, inputs,
                     pick(random, {1, 2, 16, 19}), random);
  }
  Geometry stem({20, 18}, {7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3});
  checkConvolution(stem, 2, 1, 3, 64, random);
  Geometry same({4, 4}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1});
  checkConvolution(same, 2, 1, 64, 128, random);
  checkConvolution(same, 2, 32, 1, 1, random);
  Geometry shortcut({7, 7}, {1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0});
  checkConvolution(shortcut, 2, 1, 32, 64, random);
}

TEST_CASE("convolutions of small images into many channels equal plain loops") {
  std::mt19937 random(7);
  for (int i = 0; i < 12; ++i) {
    Geometry geometry(random);
    checkConvolution(geometry, 1 + i % 2, 1, pick(random, {1, 8, 19}), 129,
                     random);
  }
}

TEST_CASE("convolutions of many small images equal plain loops") {
  std::mt19937 random(12);
  for (int i = 0; i < 10; ++i) {
    Shape x, kernel, strides, padsBegin, padsEnd;
    for (int axis = 0; axis < (i < 2 ? 1 : 2); ++axis) {
      kernel.push_back(pick(random, {2, 3, 3, 3, 4}));
      x.push_back(kernel.back() + random() % 3);
      strides.push_back(pick(random, {1, 1, 2, 3}));
      padsBegin.push_back(random() % kernel.back());
      padsEnd.push_back(random() % 2);
    }
    checkConvolution(
        {x, kernel, strides, Shape(x.size(), 1), padsBegin, padsEnd},
        pick(random, {8, 13}), 1, pick(random, {32, 33, 40}),
        pick(random, {32, 35, 72}), random);
  }
  // The weights' gradient of this one takes several blocks.
  checkConvolution({{3, 3}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 8, 1, 232,
                   136, random);
}

TEST_CASE("a window may be larger than its input") {
  std::mt19937 random(9);
  checkConvolution({{2}, {3}, {3}, {1}, {0}, {1}}, 1, 1, 1, 19, random);
  checkConvolution(
      {{3, 3, 10}, {5, 7, 5}, {2, 1, 2}, {1, 1, 2}, {3, 3, 0}, {2, 1, 2}}, 3, 3,
      3, 1, random);
  Shape ones = {1, 1, 1};
  checkConvolution({{2, 2, 3}, {4, 3, 3}, ones, ones, ones, {2, 1, 1}}, 1, 1, 1,
                   19, random);
  checkConvolution({{1, 6, 10}, {5, 5, 7}, ones, ones, {3, 1, 0}, {1, 1, 0}}, 1,
                   1, 1, 16, random);
}

TEST_CASE("depthwise convolutions equal plain loops") {
  std::mt19937 random(8);
  for (int64_t size : {3, 5})
    for (int64_t stride : {1, 2})
      checkConvolution({{9, 12},
                        {size, size},
                        {stride, stride},
                        {1, 1},
                        {size / 2, size / 2},
                        {size / 2, 0}},
                       2, 24, 1, 1, random);
}

TEST_CASE("pooling and its gradient equal plain loops") {
  std::mt19937 random(4);
  for (int i = 0; i < 45; ++i) {
    Geometry geometry(random);
    int64_t channels = pick(random, {1, 5, 8, 19, 235});
    Tensor x =
        randomTensor(std::array{F32, F16, BF16}[i % 3],
                     activationShape(1 + i % 2, geometry.x, channels), random);
    for (PoolKind kind : EnumValuesPoolKind())
      checkPool(kind, geometry, x, random);
  }
}

TEST_CASE("a maximum keeps NaN and infinities") {
  ElementType type = GENERATE(F32, F16, BF16);
  PoolT op = poolOf(PoolKind::Max, {{8}, {2}, {2}, {1}, {0}, {0}});
  Tensor x = {
      type, {1, 8, 1}, {NAN, 1, 1, NAN, -INFINITY, -INFINITY, INFINITY, 1}};
  Tensor y = {type, {1, 4, 1}, {NAN, NAN, -INFINITY, INFINITY}};
  CHECK(difference(run(op, {x}, {y})[0], y) == "");
}

TEST_CASE("a scatter adds in the order of its indices") {
  std::mt19937 random(5);
  Shape shape = {3, 50, 130};
  ScatterAddT op;
  op.axis = GENERATE(0, 1, 2);
  Tensor indices = {I64, GENERATE(Shape{}, Shape{0}, Shape{4, 9})};
  int64_t extent = shape[op.axis], count = std::ssize(indices.values);
  for (double &index : indices.values)
    index = std::uniform_int_distribution(-extent - 9, extent + 9)(random);

  Shape updatesShape = shape;
  updatesShape.insert(updatesShape.erase(updatesShape.begin() + op.axis),
                      indices.shape.begin(), indices.shape.end());
  // Sums of these depend on the order.
  Tensor updates = {F32, updatesShape}, expected = {F32, shape};
  int64_t inner = elementCount(std::span(shape).subspan(op.axis + 1));
  for (int64_t i = 0; i < std::ssize(updates.values); ++i) {
    updates.values[i] = std::normal_distribution<float>()(random);
    auto index = static_cast<int64_t>(indices.values[i / inner % count]);
    index =
        std::clamp<int64_t>(index + (index < 0 ? extent : 0), 0, extent - 1);
    double &sum =
        expected
            .values[(i / inner / count * extent + index) * inner + i % inner];
    sum = roundTo(F32, sum + updates.values[i]);
  }
  for (int threads : {1, 2, 5})
    CHECK(difference(run(op, {updates, indices}, {expected}, threads)[0],
                     expected) == "");
}

TEST_CASE("a copy moves every byte") {
  std::mt19937 random(6);
  Tensor source = randomTensor(F16, {GENERATE(0, 1, 100001)}, random);
  CHECK(difference(run(CopyT(), {source}, {source}, 3)[0], source) == "");
}
