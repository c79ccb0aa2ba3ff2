//===- OperatorTest.cpp - cuDNN's operators, on the stand-ins -------------===//
//
// CheckCudnn.cpp has their numbers.
//
//===----------------------------------------------------------------------===//

#include "runtime/cuda/Operator.h"
#include "runtime/cuda/dnn/Problems.h"
#include "test/dnn/Cases.h"
#include "test/standin/Probe.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace demi;
using namespace demi::cuda;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using format::Direction;
using format::ElementType;
using Names = std::vector<std::string>;

namespace {

struct OnDevice {
  std::unique_ptr<Operator> convolution(ElementType type, PlanLimits limits) {
    format::LaunchT launch =
        convolutionCases()[0].launch(Direction::Forward, type);
    return createConvolution(*dnn, *launch.operation.AsConvolution(), launch,
                             limits);
  }

  Names candidates(ElementType type, PlanLimits limits) {
    auto op = convolution(type, limits);
    Names names;
    while (names.size() < op->candidateCount()) {
      op->choose(names.size());
      names.push_back(op->implementation());
    }
    return names;
  }

  Device device{0};
  Context context{device};
  ContextScope scope{context};
  std::shared_ptr<Dnn> dnn = loadDnn(device);
};

} // namespace

// The stand-in ranks two inexact engines first. Engine 2 has Tensor Cores and a
// work space of 4099 bytes. Engine 3 needs 131, and is also the fallback.
TEST_CASE_METHOD(OnDevice,
                 "Candidates are exact, distinct and within the limits") {
  CHECK(candidates(ElementType::F16, {8, 8192}) ==
        Names{"cuDNN eng2", "cuDNN eng3"});
  CHECK(candidates(ElementType::F16, {1, 8192}) == Names{"cuDNN eng2"});
  CHECK(candidates(ElementType::F16, {8, 4096}) == Names{"cuDNN eng3"});
  CHECK(candidates(ElementType::F16, {8, 0}) == Names{"cuDNN eng3"});
  CHECK(candidates(ElementType::F32, {8, 8192}) == Names{"cuDNN eng3"});
  CHECK(standin::takeViolations() == "");
}

TEST_CASE_METHOD(OnDevice, "Dropout streams share a plan") {
  auto plansFor = [&](const AttentionCase &of, int64_t stream) {
    int64_t before = standin::countOf("cuDNN plans");
    format::LaunchT launch = of.launch(Direction::Forward, stream);
    createAttention(*dnn, *launch.operation.AsAttention(), launch, {1, 0});
    return standin::countOf("cuDNN plans") - before;
  };
  CHECK(plansFor({.name = "", .ratio = 0.1}, 1) == 1);
  CHECK(plansFor({.name = "", .ratio = 0.1}, 2) == 0);
  CHECK(plansFor({.name = "", .ratio = 0.2}, 2) == 1);
}

TEST_CASE("Dropout streams start far apart") {
  for (int64_t stream = 1; stream < 256; ++stream)
    for (int64_t other = 0; other < stream; other += 17)
      REQUIRE(std::abs(dnn::philoxOffset(stream) - dnn::philoxOffset(other)) >
              int64_t{1} << 48);
}

TEST_CASE_METHOD(OnDevice, "The stand-in catches bad addresses") {
  constexpr size_t room = 16384;
  auto op = convolution(ElementType::F16, {1, room});
  DeviceMemory memory = allocate(4 * room, "a test");
  Stream stream = createStream();
  CUdeviceptr x = memory.get(), w = x + room, y = w + room,
              workspace = y + room;
  auto violationOf = [&](std::vector<CUdeviceptr> buffers, CUdeviceptr space) {
    CHECK_THROWS(op->enqueue(buffers, space, stream.get()));
    return standin::takeViolations();
  };

  CHECK_THAT(violationOf({x + 8, w, y}, workspace),
             ContainsSubstring("aligned"));
  CHECK_THAT(violationOf({x, 0, y}, workspace), ContainsSubstring("null"));
  CHECK_THAT(violationOf({x, w, x + 256}, workspace),
             ContainsSubstring("an input overlaps"));
  CHECK_THAT(violationOf({x, w, y}, y),
             ContainsSubstring("an output overlaps"));
  CHECK(violationOf({x, w, y}, workspace + room - 4096) != "");

  op->enqueue(std::vector{x, w, y}, workspace, stream.get());
  driver().streamSynchronize(stream.get());
  CHECK(standin::takeViolations() == "");
}

TEST_CASE_METHOD(OnDevice, "An unevenly padded weight gradient is refused") {
  auto cases = convolutionCases();
  format::LaunchT launch =
      std::ranges::find_if(cases, &ConvolutionCase::isUneven)
          ->launch(Direction::WeightGradient, ElementType::F32);
  CHECK_THROWS_WITH(createConvolution(*dnn, *launch.operation.AsConvolution(),
                                      launch, {1, 0}),
                    ContainsSubstring("uneven padding"));
}

TEST_CASE_METHOD(OnDevice, "The stand-in refuses what cuDNN refuses") {
  format::LaunchT launch = convolutionCases()[0].launch(
      Direction::WeightGradient, ElementType::BF16);
  auto create = [&] {
    createConvolution(*dnn, *launch.operation.AsConvolution(), launch, {1, 0});
  };
  SECTION("an FP32 gradient from BF16 operands") {
    launch.outputs[0]->type = ElementType::F32;
    CHECK_THROWS_WITH(create(), ContainsSubstring("differ in type"));
    CHECK(standin::takeViolations() == "");
  }
  SECTION("a wrong size") {
    launch.inputs[1]->shape[1] += 1;
    CHECK_THROWS(create());
    CHECK_THAT(standin::takeViolations(), ContainsSubstring("wrong size"));
  }
}
