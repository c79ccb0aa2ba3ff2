//===- ProfilerTest.cpp - Profiles, from times that are made up -----------===//

#include "runtime/core/Roofline.h"
#include "runtime/core/Work.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

using namespace demi;
using namespace demi::format;
using std::chrono::seconds;

static EntryT entryOfCopies(size_t count) {
  EntryT entry;
  for (size_t i = 0; i < count; ++i)
    entry.launches.emplace_back(std::make_unique<LaunchT>())
        ->operation.Set(CopyT());
  return entry;
}

static Profiler::Clock::time_point at(int64_t second) {
  return Profiler::Clock::time_point(seconds(second));
}

TEST_CASE("a cold call moves the mean, and neither median nor least") {
  Profile profile(entryOfCopies(1), {""});
  for (double time : {90, 3, 5, 2})
    profile.record({&time, 1});
  profile.setOverhead(1);
  auto [least, median, mean] = profile.timesOf(0);
  CHECK(least == 1);
  CHECK(median == 2);
  CHECK(mean == 24);
}

TEST_CASE("a step has the calls that were made within it") {
  auto profiler = std::make_shared<Profiler>();
  CallRecorder train(entryOfCopies(1), {""}, profiler, 3);
  CallRecorder evaluate(entryOfCopies(1), {""}, profiler, 3);
  CHECK(!profiler->findTypicalStep());
  const std::vector<double> two = {2};
  int64_t now = 0;
  for (int64_t length : {60, 7, 5}) {
    evaluate.record(at(now), 2, two);
    now += 2;
    train.record(at(now), 2, two);
    train.record(at(now + 2), 2, two);
    profiler->addStep("step", at(now), at(now + length));
    now += length;
  }
  Profiler::Step step = *profiler->findTypicalStep();
  CHECK(step.calls == std::vector<size_t>{1, 1});
  CHECK(step.seconds == 7);
  CHECK(step.secondsOutsideCalls == 3);
}

TEST_CASE("the timeline keeps its end, and a call of any length") {
  for (size_t launches : {size_t{300}, 2 * Profiler::timelineLength}) {
    auto profiler = std::make_shared<Profiler>();
    CallRecorder recorder(entryOfCopies(launches),
                          std::vector<std::string>(launches), profiler, 3);
    int64_t steps = 3 * Profiler::timelineLength / launches + 2;
    for (int64_t step = 1; step <= steps; ++step) {
      recorder.record(at(step), 1, std::vector<double>(launches));
      profiler->addStep(std::to_string(step), at(step), at(step + 1));
    }
    size_t kept = 0;
    for (const Profiler::Event &event : profiler->timeline())
      kept += event.launches.size();
    CHECK(kept >= launches);
    CHECK(kept <= std::max(launches, Profiler::timelineLength));
    CHECK(profiler->timeline().back().name == std::to_string(steps));
    CHECK(profiler->profiles()[0]->calls() == steps);
  }
}

TEST_CASE("a convolution's taps on its padding are counted apart") {
  std::mt19937 random(3);
  auto upTo = [&](int64_t most) -> int64_t { return 1 + random() % most; };
  for (int trial = 0; trial < 300; ++trial) {
    int64_t taps = upTo(4), stride = upTo(3), dilation = upTo(3);
    int64_t before = upTo(6) - 1, after = upTo(6) - 1;
    int64_t reach = (taps - 1) * dilation + 1;
    int64_t size = std::max(upTo(9), reach - before - after);
    int64_t outputs = (size + before + after - reach) / stride + 1, outside = 0;
    for (int64_t i = 0; i < outputs * taps; ++i) {
      int64_t position = i / taps * stride + i % taps * dilation - before;
      outside += position < 0 || position >= size;
    }

    ConvolutionT op;
    op.channels_last_weight = trial % 2;
    op.window = std::make_unique<WindowT>(
        WindowT{{}, {stride}, {dilation}, {before}, {after}});
    auto buffer = [](std::vector<int64_t> shape) {
      return std::make_unique<BufferT>(
          BufferT{{}, Arena::Scratch, 0, ElementType::F32, std::move(shape)});
    };
    LaunchT launch;
    launch.inputs.push_back(buffer({2, size, 5}));
    launch.inputs.push_back(op.channels_last_weight ? buffer({7, taps, 5})
                                                    : buffer({7, 5, taps}));
    launch.outputs.push_back(buffer({2, outputs, 7}));
    launch.operation.Set(std::move(op));
    REQUIRE(countPaddingFlops(launch) == 2 * 2 * 5 * 7 * outside);
  }
}

TEST_CASE("a roofline is set by arithmetic or by memory") {
  Roofline roofline{10, {{ElementType::BF16, 100}, {ElementType::F32, 50}}};
  Profile::Row row;
  row.bytes = 30;
  row.flops = 200;
  CHECK(roofline.secondsFor(row) == 4);
  CHECK(Roofline().secondsFor(row) == 0);
  row.productType = ElementType::BF16;
  CHECK(roofline.secondsFor(row) == 3);
}
