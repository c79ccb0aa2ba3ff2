//===- PackingTest.cpp - Weights in oneDNN's layouts ----------------------===//

#include "runtime/cpu/Product.h"
#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using dnnl::memory;
using enum ElementType;

namespace {

/// What oneDNN's own reorder makes of dense weights, padding included.
Tensor reorder(const Tensor &weights, memory::format_tag tag) {
  dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  std::vector<float> values(weights.values.begin(), weights.values.end());
  constexpr auto f32 = memory::data_type::f32;
  memory from({weights.shape, f32, cpu::denseStrides(weights.shape)}, engine,
              values.data());
  memory to({weights.shape, f32, tag}, engine);
  dnnl::reorder(from, to).execute(dnnl::stream(engine), from, to);
  size_t bytes = to.get_desc().get_size();
  return {F32,
          {static_cast<int64_t>(bytes / sizeof(float))},
          load(F32, {static_cast<std::byte *>(to.get_data_handle()), bytes})};
}

std::unique_ptr<cpu::Operator> createBlocking(const Tensor &weights,
                                              ElementType type,
                                              memory::format_tag tag) {
  return cpu::createWeightBlocking(
      {weights.type, weights.shape, cpu::denseStrides(weights.shape)},
      {weights.shape,
       type == F32 ? memory::data_type::f32 : memory::data_type::bf16, tag});
}

void checkBlocking(ElementType from, ElementType to, const Shape &shape,
                   memory::format_tag tag) {
  CAPTURE(from, to, shape, tag);
  std::mt19937 random(1);
  Tensor weights = randomTensor(from, shape, random);
  Tensor expected = reorder(weights, tag);
  std::vector<std::byte> source(weights.values.size() * elementBytes(from));
  std::vector result(expected.values.size() * elementBytes(to),
                     std::byte{0xff});
  store(weights, source);
  std::unique_ptr<cpu::Operator> blocking = createBlocking(weights, to, tag);
  REQUIRE(blocking);
  void *buffers[] = {source.data(), result.data()};
  blocking->run(buffers, nullptr);
  CHECK(difference({F32, expected.shape, load(to, result)}, expected) == "");
}

} // namespace

// The layouts are those that oneDNN chooses with AVX2 and with AVX-512.
TEST_CASE("weights are blocked as oneDNN would block them") {
  using enum memory::format_tag;
  Shape shape =
      GENERATE(Shape{64, 64, 3, 3}, Shape{72, 40, 5, 5}, Shape{8, 136, 2, 4});
  for (auto tag : {Acdb24a, Acdb64a, Bcda24b, Bcda32b})
    for (ElementType type : {F32, F16, BF16})
      checkBlocking(type, F32, shape, tag);
  for (auto tag : {AcdB32a2b, AcdB48a2b, AcdB64a2b, BcdA32b2a, BcdA64b2a})
    checkBlocking(BF16, BF16, shape, tag);
  shape.push_back(1);
  for (auto tag : {AcdeB64a2b, BcdeA32b2a})
    checkBlocking(BF16, BF16, shape, tag);
}

TEST_CASE("weights whose channels are contiguous are blocked too") {
  using enum memory::format_tag;
  checkBlocking(F16, F32, {40, 72, 1, 1}, Bcda32b);
  checkBlocking(BF16, BF16, {40, 72, 1, 1}, BcdA64b2a);
}

TEST_CASE("other weights are left to oneDNN") {
  using enum memory::format_tag;
  CHECK(!createBlocking({BF16, {64, 3, 7, 7}}, BF16, AcdB64a2b));
  CHECK(!createBlocking({BF16, {60, 64, 3, 3}}, BF16, AcdB64a2b));
  CHECK(!createBlocking({BF16, {64, 64, 3, 3}}, BF16, AcdB16b64a2b));
  CHECK(!createBlocking({BF16, {64, 64, 3, 3}}, BF16, Acdb16a));
  CHECK(!createBlocking({F32, {64, 64, 1, 1}}, F32, Acdb16a));
  CHECK(!createBlocking({F32, {64, 64, 3, 3}}, F32, ABcd8b8a));
  CHECK(!createBlocking({F32, {64, 64, 3, 3}}, F32, hwio));
}

TEST_CASE("kept weights follow their half copies") {
  ElementType type = GENERATE(F16, BF16);
  std::mt19937 random(2);
  ConvolutionT convolution;
  convolution.groups = 1;
  convolution.window = std::make_unique<WindowT>();
  convolution.window->strides = convolution.window->dilations = {1, 1};
  convolution.window->pads_begin = convolution.window->pads_end = {0, 0};
  MatMulT transposed;
  transposed.transpose_rhs = true;

  // Both copies have one shape, and each is read in three ways.
  ProgramBuilder builder;
  const Shape square = {72, 72}, filters = {72, 8, 3, 3}, image = {1, 4, 3, 8};
  builder.beginEntry(EntryKind::Prepare);
  std::vector<BufferT> weights, copies;
  for (std::string name : {"a", "b"}) {
    Tensor first = randomTensor(type, square, random);
    weights.push_back(builder.variable(name, Role::Frozen, first));
    copies.push_back(builder.variable(name + ".half", Role::HalfCopy, first));
    builder.launch(CopyT(), {weights.back()}, {copies.back()});
  }
  builder.beginEntry(EntryKind::Run);
  Tensor x = randomTensor(type, {2, 72}, random);
  Tensor pixels = randomTensor(type, image, random);
  BufferT rows = builder.input("x", type, x.shape);
  BufferT picture = builder.input("pixels", type, image);
  std::vector<BufferT> results;
  auto addResult = [&](const Shape &shape) {
    std::string name = "y" + std::to_string(results.size());
    return results.emplace_back(builder.output(name, type, shape));
  };
  for (BufferT copy : copies) {
    builder.launch(MatMulT(), {rows, copy}, {addResult(x.shape)});
    builder.launch(transposed, {rows, copy}, {addResult(x.shape)});
    copy.shape = filters;
    builder.launch(convolution, {picture, copy}, {addResult({1, 2, 1, 72})});
  }

  Runtime runtime(std::move(builder.program), {.threads = 1});
  for (int change = 0; change < 2; ++change) {
    std::vector<Tensor> expected;
    for (const BufferT &weight : weights) {
      Tensor w = randomTensor(type, square, random);
      store(w, runtime.bytes(weight));
      expected.push_back(run(MatMulT(), {x, w}, {x}, 1)[0]);
      expected.push_back(run(transposed, {x, w}, {x}, 1)[0]);
      w.shape = filters;
      expected.push_back(
          run(convolution, {pixels, w}, {{type, {1, 2, 1, 72}}}, 1)[0]);
    }
    runtime.prepare();
    store(x, runtime.bytes(rows));
    store(pixels, runtime.bytes(picture));
    for (int call = 0; call < 3; ++call) {
      runtime.call(*runtime.entries(EntryKind::Run).at(0));
      for (size_t i = 0; i < results.size(); ++i)
        CHECK(difference({type, expected[i].shape,
                          load(type, runtime.bytes(results[i]))},
                         expected[i]) == "");
      if (call == 0)
        continue;
      // No user does this. It shows that the next call reads what was kept.
      for (const BufferT &copy : copies)
        store({type, square}, runtime.bytes(copy));
    }
  }
}
