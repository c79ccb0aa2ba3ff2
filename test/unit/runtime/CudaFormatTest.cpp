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
  // Both targets add biases.
  launches.erase(launches.begin() + Biased);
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
