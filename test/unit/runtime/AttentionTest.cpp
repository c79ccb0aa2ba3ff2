//===- AttentionTest.cpp - The CPU's attention against plain loops --------===//

#include "runtime/cpu/attention/Attention.h"
#include "runtime/cpu/Threads.h"
#include "runtime/cpu/attention/TaskRunner.h"
#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Text.h"
#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <cfloat>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using namespace demi::cpu::attention;
using enum ElementType;

namespace {

// AVX-512's code, compiled for AVX2 so that it runs on every processor.
struct Wide : SixteenLanes {};
struct WidePairs : SixteenLanes {
  DEMI_VECTORS static Halves round(Floats x) {
    Bits bits = reinterpret_cast<Bits>(x);
    bits = x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
    return __builtin_convertvector(bits >> 16, Halves);
  }
  DEMI_VECTORS static Floats addDots(Floats sums, Bits lhs, Bits rhs) {
    sums += reinterpret_cast<Floats>(lhs & 0xffff0000) *
            reinterpret_cast<Floats>(rhs & 0xffff0000);
    return sums + reinterpret_cast<Floats>(lhs << 16) *
                      reinterpret_cast<Floats>(rhs << 16);
  }
};
constexpr InstructionSet wide = TaskRunner<Wide>::describe("16 lanes");
constexpr InstructionSet widePairs = TaskRunner<WidePairs>::describe("pairs");

/// Null stands for this processor's, run as a launch of a program.
std::vector<const InstructionSet *> instructionSetsFor(ElementType type) {
  if (type != BF16)
    return {nullptr, &wide};
  // The runtime would take it only on one maker's processors.
  if (hostHasFeature("avx512bf16"))
    return {nullptr, &avx512BF16, &wide, &widePairs};
  return {nullptr, &wide, &widePairs};
}

/// As the documentation of `demi.random` has it.
double drawUniform(uint64_t counter, uint32_t stream, uint32_t position) {
  auto mix = [](uint32_t h) {
    h = (h ^ h >> 16) * 0x7feb352d;
    h = (h ^ h >> 15) * 0x846ca68b;
    return h ^ h >> 16;
  };
  uint32_t a = mix(mix(counter ^ 0x9e3779b9) + (counter >> 32));
  uint32_t b = mix(a + stream), c = mix(b ^ a ^ 0x85ebca6b);
  return (mix(mix(position + b) ^ c) >> 8) / 0x1p24;
}

std::vector<Tensor> runWith(const InstructionSet *code, const AttentionT &op,
                            const std::vector<Tensor> &inputs,
                            std::vector<Tensor> outputs, int threads) {
  if (!code)
    return run(op, inputs, outputs, threads);
  LaunchT launch;
  std::vector<std::vector<std::byte>> memory;
  std::vector<void *> addresses;
  auto add = [&](auto &buffers, const Tensor &tensor) {
    BufferT &buffer = *buffers.emplace_back(std::make_unique<BufferT>());
    buffer.type = tensor.type;
    buffer.shape = tensor.shape;
    addresses.push_back(
        memory.emplace_back(byteCount(buffer), std::byte{0xff}).data());
  };
  for (const Tensor &input : inputs) {
    add(launch.inputs, input);
    store(input, memory.back());
  }
  for (const Tensor &output : outputs)
    add(launch.outputs, output);

  cpu::TeamScope team(threads);
  auto attention = cpu::createAttention(op, launch, *code);
  std::vector workspace(attention->workspaceBytes(), std::byte{0xff});
  attention->run(addresses.data(), workspace.data());
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i].values = load(outputs[i].type, memory[inputs.size() + i]);
  return outputs;
}

struct Case {
  ElementType type = F32;
  int64_t batch = 2, keyHeads = 1, group = 2, queries = 40, keys = 40,
          width = 8;
  AttentionT op = {};
  std::vector<Tensor> heads = {};
  Tensor bias = {F32, {}}, dy = {F32, {}};
  static constexpr int64_t counter = (int64_t{3} << 32) + 5;

  void drawTensors(std::mt19937 &random) {
    op.scale = 1 / std::sqrt(width);
    op.stream = 7;
    auto draw = [&](int64_t length, int64_t count) {
      return randomTensor(type, {batch, length, count, width}, random);
    };
    dy = draw(queries, keyHeads * group);
    if (op.packed)
      heads = {draw(queries, keyHeads * (group + 2))};
    else
      heads = {draw(queries, keyHeads * group), draw(keys, keyHeads),
               draw(keys, keyHeads)};
  }

  /// Each row hides some keys at both ends, or else all of them.
  void drawBias(std::mt19937 &random, float hidden) {
    op.has_bias = true;
    Shape shape = {batch, keyHeads * group, queries, keys};
    for (int axis : {0, 1, 2})
      shape[axis] = random() % 2 ? shape[axis] : 1;
    bias = randomTensor(F32, shape, random);
    int64_t begin = random() % (keys / 2 + 1), end = keys - begin / 2;
    for (auto row = bias.values.begin(); row < bias.values.end(); row += keys) {
      std::fill(row, row + (random() % 50 ? begin : keys), hidden);
      std::fill(row + end - random() % std::min<int64_t>(end, 3), row + keys,
                hidden);
    }
  }

  /// A feature of q, k or v, as `part` is 0, 1 or 2, that a head uses.
  auto &at(auto &tensors, int part, int64_t sample, int64_t position,
           int64_t head, int64_t feature) const {
    auto &tensor = tensors[op.packed ? 0 : part];
    if (part > 0)
      head = head / group + (op.packed ? keyHeads * (group + part - 1) : 0);
    int64_t row = sample * tensor.shape[1] + position;
    return tensor.values[(row * tensor.shape[2] + head) * width + feature];
  }

  void defineQuery(int64_t sample, int64_t head, int64_t query,
                   std::vector<Tensor> &results) const;

  /// The gradients of the heads, and then y.
  std::vector<Tensor> define() const {
    std::vector<Tensor> results;
    for (const Tensor &part : heads)
      results.push_back({type, part.shape});
    results.push_back({type, dy.shape});
    for (int64_t sample = 0; sample < batch; ++sample)
      for (int64_t head = 0; head < keyHeads * group; ++head)
        for (int64_t query = 0; query < queries; ++query)
          defineQuery(sample, head, query, results);
    return results;
  }

  std::vector<Tensor> compute(const InstructionSet *code,
                              int threads = 1) const {
    std::vector<Tensor> inputs = heads;
    if (op.has_bias)
      inputs.push_back(bias);
    if (op.ratio != 0)
      inputs.push_back({I64, {}, {counter}});
    Tensor statistics = {F32, {batch, keyHeads * group, queries, 1}};
    std::vector forward = runWith(code, op, inputs, {dy, statistics}, threads);
    inputs.insert(inputs.end(), {forward[0], forward[1], dy});
    AttentionT backward = op;
    backward.direction = Direction::InputGradient;
    std::vector results = runWith(code, backward, inputs, heads, threads);
    results.push_back(forward[0]);
    return results;
  }

  void check() const;
};

void Case::defineQuery(int64_t sample, int64_t head, int64_t query,
                       std::vector<Tensor> &results) const {
  int64_t headCount = keyHeads * group;
  int64_t inY = ((sample * queries + query) * headCount + head) * width;
  int64_t inScores = ((sample * headCount + head) * queries + query) * keys;
  std::vector<double> weights(keys), kept(keys, 1), slopes(keys, op.scale),
      gradients(keys);
  double top = -FLT_MAX, total = 0, mean = 0;
  for (int64_t key = 0; key < keys; ++key) {
    double product = 0, added = 0;
    for (int64_t d = 0; d < width; ++d) {
      product += at(heads, 0, sample, query, head, d) *
                 at(heads, 1, sample, key, head, d);
      gradients[key] += dy.values[inY + d] * at(heads, 2, sample, key, head, d);
    }
    if (const Shape &shape = bias.shape; op.has_bias) {
      int64_t matrix = sample % shape[0] * shape[1] + head % shape[1];
      added = bias.values[(matrix * shape[2] + query % shape[2]) * keys + key];
    }
    if (op.bias_fills && added <= -1e4)
      product = slopes[key] = 0;
    // A large bias swallows the score, as it does in FP32.
    weights[key] = op.causal && key > query
                       ? -INFINITY
                       : static_cast<float>(product * op.scale + added);
    top = std::max(top, weights[key]);
    if (op.ratio != 0)
      kept[key] = drawUniform(counter, op.stream, inScores + key) >= op.ratio
                      ? 1 / (1.0 - op.ratio)
                      : 0;
  }
  for (double &weight : weights)
    total += weight = std::exp(weight - top);
  for (int64_t key = 0; key < keys; ++key) {
    weights[key] /= total == 0 && !op.nan_if_masked ? 1 : total;
    mean += weights[key] * kept[key] * gradients[key];
  }
  for (int64_t key = 0; key < keys; ++key) {
    double weight = weights[key] * kept[key];
    double slope =
        slopes[key] * weights[key] * (kept[key] * gradients[key] - mean);
    for (int64_t d = 0; d < width; ++d) {
      results.back().values[inY + d] +=
          weight * at(heads, 2, sample, key, head, d);
      at(results, 0, sample, query, head, d) +=
          slope * at(heads, 1, sample, key, head, d);
      at(results, 1, sample, key, head, d) +=
          slope * at(heads, 0, sample, query, head, d);
      at(results, 2, sample, key, head, d) += weight * dy.values[inY + d];
    }
  }
}

/// As a share of the largest number expected. It is infinite unless the same
/// elements of both are finite.
double measureError(const Tensor &actual, const Tensor &expected) {
  double error = 0, largest = 1;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    double found = actual.values[i], wanted = expected.values[i];
    if (std::isfinite(found) != std::isfinite(wanted))
      return INFINITY;
    if (std::isfinite(wanted)) {
      error = std::max(error, std::abs(found - wanted));
      largest = std::max(largest, std::abs(wanted));
    }
  }
  return error / largest;
}

void Case::check() const {
  INFO(formatShape({{batch, keyHeads, group, queries, keys, width}}));
  std::vector<Tensor> expected = define();
  for (const InstructionSet *code : instructionSetsFor(type)) {
    INFO((code ? code->name : "this processor"));
    std::vector<Tensor> actual = compute(code);
    for (size_t i = 0; i < expected.size(); ++i)
      CHECK(measureError(actual[i], expected[i]) < (type == F32   ? 5e-6
                                                    : type == F16 ? 6e-4
                                                                  : 1e-2));
  }
}

} // namespace

TEST_CASE("Attention and its gradient follow their definition") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    auto pick = [&]<typename T>(std::initializer_list<T> choices) {
      return choices.begin()[random() % choices.size()];
    };
    Case test = {.type = pick({F32, F32, F16, BF16, BF16}),
                 .batch = pick({1, 2}),
                 .keyHeads = pick({1, 2}),
                 .group = pick({1, 1, 3}),
                 .queries = pick({1, 7, 32, 45, 70}),
                 .keys = pick({1, 5, 16, 33, 64, 90}),
                 .width = pick({1, 3, 8, 20, 32, 50, 72})};
    test.op.packed = random() % 2;
    if (test.op.packed)
      test.keys = test.queries;
    test.op.causal = random() % 2;
    test.op.ratio = pick({0.0F, 0.1F, 0.5F});
    test.drawTensors(random);
    if (random() % 3) {
      float hidden = pick({-INFINITY, -FLT_MAX, -1e9F, -2e4F});
      // Such a mask leaves a few digits of a score that it is added to.
      test.op.bias_fills = hidden == -2e4F || random() % 2;
      test.drawBias(random, hidden);
    }
    test.check();
  }
}

TEST_CASE("Attention over few heads is the same on any number of threads") {
  std::mt19937 random(1);
  Case test = {.type = F32, .batch = 1, .queries = 530, .keys = 530};
  test.op.causal = true;
  test.op.ratio = 0.25;
  test.drawTensors(random);
  test.check();
  std::vector alone = test.compute(nullptr), shared = test.compute(nullptr, 3);
  for (size_t i = 0; i < alone.size(); ++i)
    CHECK(difference(shared[i], alone[i]) == "");
}

TEST_CASE("Attention skips only the keys that cannot matter") {
  std::mt19937 random(2);
  Case test = {.type = BF16, .group = 1};
  test.drawTensors(random);
  test.op.has_bias = true;
  test.bias = {F32, {1, 1, 1, test.keys}};
  std::fill(test.bias.values.begin() + 9, test.bias.values.end(), -1e4);
  SECTION("a score can outweigh its mask") {
    test.at(test.heads, 0, 0, 3, 0, 0) = 256;
    test.at(test.heads, 1, 0, 38, 0, 0) = 256;
    test.check();
  }
  SECTION("a hidden NaN spreads") {
    test.at(test.heads, 2, 1, 38, 0, 5) = NAN;
    test.check();
  }
  SECTION("a NaN in the mask spreads") {
    test.bias.values[38] = NAN;
    test.check();
  }
  SECTION("a row that is all -inf can give NaN") {
    std::ranges::fill(test.bias.values, -INFINITY);
    test.op.nan_if_masked = true;
    test.check();
  }
}
