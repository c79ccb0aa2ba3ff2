//===- CudaFormatTest.cpp - The forms that only CUDA programs have --------===//

#include "runtime/core/Work.h"
#include "runtime/format/Validation.h"
#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using enum ElementType;

namespace {

/// The launches of `cudaProgram`.
enum { Generated, Biased, Convolving, Attending, AttendingBack };

Program cudaProgram(bool packed) {
  ProgramBuilder builder("cuda");
  builder.program.data.resize(4);
  builder.program.description.code_bytes = 4;
  builder.beginEntry(EntryKind::Run);
  auto tensor = [&](ElementType type, const Shape &shape) {
    return builder.input("x", type, shape);
  };

  KernelT scatter = kernel("scatter", 3);
  scatter.threads = 128;
  scatter.accumulates = true;
  builder.launch(scatter, {tensor(F32, {4})}, {tensor(F32, {4})});

  builder.launch(MatMulT(),
                 {tensor(F16, {2, 3}), tensor(F16, {3, 5}), tensor(F32, {5})},
                 {tensor(F32, {2, 5})});

  ConvolutionT convolution;
  convolution.groups = 1;
  convolution.channels_last_weight = true;
  convolution.window = std::make_unique<WindowT>();
  convolution.window->strides = convolution.window->dilations = {1};
  convolution.window->pads_begin = convolution.window->pads_end = {0};
  builder.launch(convolution, {tensor(F16, {1, 9, 4}), tensor(F16, {6, 3, 4})},
                 {tensor(F16, {1, 7, 6})});

  auto heads = [&]() -> std::vector<BufferT> {
    if (packed)
      return {tensor(F16, {2, 5, 10, 8})};
    return {tensor(F16, {2, 5, 6, 8}), tensor(F16, {2, 7, 2, 8}),
            tensor(F16, {2, 7, 2, 8})};
  };
  AttentionT attention;
  attention.packed = packed;
  attention.has_bias = true;
  attention.ratio = 0.5;
  std::vector<BufferT> inputs = heads();
  inputs.push_back(tensor(F16, {2, 1, 5, packed ? 5 : 7}));
  inputs.push_back(tensor(I64, {}));
  BufferT y = tensor(F16, {2, 5, 6, 8}), statistics = tensor(F32, {2, 6, 5, 1});
  builder.launch(attention, inputs, {y, statistics});
  attention.direction = Direction::InputGradient;
  inputs.insert(inputs.end(), {y, statistics, tensor(F16, y.shape)});
  builder.launch(attention, inputs, heads());
  return std::move(builder.program);
}

LaunchT &launchOf(Program &program, size_t index) {
  return *program.description.entries[0]->launches[index];
}

bool isRefusedFor(const Program &program, std::string_view cause) {
  return errorOf([&] { validate(program, "p"); }).find(cause) !=
         std::string::npos;
}

} // namespace

TEST_CASE("each buffer of a CUDA library call must fit the others") {
  bool packed = GENERATE(false, true);
  Program program = cudaProgram(packed);
  REQUIRE_NOTHROW(validate(program, "p"));
  for (size_t index : {Biased, Convolving, Attending, AttendingBack}) {
    LaunchT &launch = launchOf(program, index);
    std::string name = "launch " + std::to_string(index);
    for (auto *side : {&launch.inputs, &launch.outputs}) {
      for (auto &buffer : *side) {
        CAPTURE(packed, index, buffer->shape);
        BufferT original = *buffer;
        buffer->type = BF16;
        CHECK(isRefusedFor(program, name));
        *buffer = original;
        buffer->shape.push_back(2);
        CHECK(isRefusedFor(program, name));
        for (size_t axis = 0; axis < original.shape.size(); ++axis) {
          *buffer = original;
          ++buffer->shape[axis];
          CHECK(isRefusedFor(program, name));
        }
        *buffer = original;
      }
    }
    std::unique_ptr<BufferT> last = std::move(launch.inputs.back());
    launch.inputs.pop_back();
    CHECK(isRefusedFor(program, name) == (index != Biased));
    launch.inputs.push_back(std::move(last));
  }
}

TEST_CASE("a CPU program has none of CUDA's forms") {
  Program program = cudaProgram(false);
  program.description.target = "cpu";
  auto &launches = program.description.entries[0]->launches;
  for (; !launches.empty(); launches.erase(launches.begin()))
    CHECK(isRefusedFor(program, "launch 0"));
}

TEST_CASE("a CUDA program keeps to what a GPU can do") {
  Program program = cudaProgram(false);
  LaunchT &generated = launchOf(program, Generated);
  std::string cause = "a form that its target lacks";
  SECTION("pooling") { generated.operation.Set(PoolT()); }
  SECTION("scattering") { generated.operation.Set(ScatterAddT()); }
  SECTION("weights in ONNX's layout") {
    OperationUnion &operation = launchOf(program, Convolving).operation;
    operation.AsConvolution()->channels_last_weight = false;
  }
  SECTION("threads") {
    generated.operation.AsKernel()->threads = GENERATE(0, 1025);
    cause = "a grid";
  }
  SECTION("blocks") {
    generated.operation.AsKernel()->tasks = int64_t{1} << 31;
    cause = "a grid";
  }
  SECTION("zeroing its own input") {
    *generated.outputs[0] = *generated.inputs[0];
    cause = "writes over";
  }
  SECTION("alignment") {
    generated.inputs[0]->offset += 64;
    cause = "misaligned";
  }
  SECTION("dropout") {
    launchOf(program, Attending).operation.AsAttention()->ratio = 1;
    cause = "ratio";
  }
  SECTION("architecture") {
    program.description.features = {GENERATE("avx2", "sm_", "sm_9x")};
    cause = "no GPU architecture";
  }
  SECTION("unterminated PTX") {
    program.data.back() = std::byte{'}'};
    cause = "no zero byte";
  }
  CHECK(isRefusedFor(program, cause));
}

TEST_CASE("the FLOPs of CUDA's library calls are those of their products") {
  Program program = cudaProgram(false);
  CHECK(countFlops(launchOf(program, Convolving)) == 2 * 7 * 6 * 3 * 4);
  double scores = 2 * (2 * 6) * 5 * 7 * 8;
  CHECK(countFlops(launchOf(program, Attending)) == 2 * scores);
  CHECK(countFlops(launchOf(program, AttendingBack)) == 5 * scores);
}
