//===- LoopTest.cpp - Batches and steps -----------------------------------===//

#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/train/StepLog.h"
#include "test/unit/runtime/Programs.h"

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>
#include <set>

using namespace demi;
using namespace demi::test;
using format::ElementType;

static std::atomic<int64_t> allocations;

void *operator new(size_t bytes) {
  ++allocations;
  if (void *memory = std::malloc(bytes ? bytes : 1))
    return memory;
  throw std::bad_alloc();
}
void *operator new(size_t bytes, const std::nothrow_t &) noexcept {
  ++allocations;
  return std::malloc(bytes ? bytes : 1);
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

static std::vector<int64_t> epochOf(Sampler &sampler, const BatchPlan &plan,
                                    int64_t epoch) {
  std::vector<int64_t> rows;
  for (int64_t step = 0; step < plan.stepsPerEpoch; ++step)
    std::ranges::copy(sampler.rowsOf(epoch * plan.stepsPerEpoch + step),
                      std::back_inserter(rows));
  return rows;
}

TEST_CASE("An epoch takes each sample once, in batches of the planned sizes") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    int64_t samples = 1 + random() % 40, size = 1 + random() % 12;
    BatchOptions options;
    options.steps = 1 + random() % 30;
    options.dropLast = samples >= size && random() % 2;
    options.accumulate = 1 + random() % 3;
    BatchPlan plan(samples, size, options);
    Sampler sampler(plan, trial % 2 ? std::optional(trial) : std::nullopt);

    std::set<int64_t, std::greater<>> sizes;
    for (int64_t step = 0; step < plan.steps; ++step) {
      int64_t rows = std::ssize(sampler.rowsOf(step));
      REQUIRE(rows <= size * options.accumulate);
      for (; rows > 0; rows -= size)
        sizes.insert(std::min(rows, size));
    }
    REQUIRE(std::ranges::equal(sizes, plan.sizes()));

    std::vector<int64_t> rows = epochOf(sampler, plan, 1);
    std::set<int64_t> distinct(rows.begin(), rows.end());
    REQUIRE(distinct.size() == rows.size());
    REQUIRE(*distinct.rbegin() < samples);
    REQUIRE(std::ssize(rows) ==
            (options.dropLast ? samples / size * size : samples));
    if (trial % 2 == 0)
      REQUIRE(std::ranges::is_sorted(rows));
  }
}

TEST_CASE("The order depends on the seed and the epoch alone") {
  BatchPlan plan(10, 4, {});
  Sampler first(plan, 0), again(plan, 0), other(plan, 1);
  // Pinned, because a seed must give the same run after an upgrade.
  CHECK(epochOf(first, plan, 0) ==
        std::vector<int64_t>{2, 0, 6, 4, 5, 3, 8, 9, 1, 7});
  CHECK(epochOf(first, plan, 1) != epochOf(first, plan, 0));
  CHECK(epochOf(first, plan, 2) == epochOf(again, plan, 2));
  CHECK(epochOf(first, plan, 1) != epochOf(other, plan, 0));
}

TEST_CASE("Steps and their log allocate nothing") {
  // Its loss is its one input.
  ProgramBuilder builder;
  builder.beginEntry(format::EntryKind::Train);
  format::BufferT x =
      builder.input("an_input_with_a_long_name", ElementType::F32, {1});
  builder.launch(format::CopyT(), {x},
                 {builder.output("loss", ElementType::F32, {})});
  format::BufferT zero =
      builder.variable("zero", format::Role::Constant, {ElementType::F32, {}});
  for (const char *name : {"count", "grad_norm", "loss_scale", "lr", "skipped"})
    builder.launch(format::CopyT(), {zero},
                   {builder.output(name, ElementType::F32, {})});
  std::vector<std::string> names = inputNames(builder.entry());
  Runtime runtime(std::move(builder.program));

  TemporaryFolder folder;
  float values[] = {1, 2, NAN, 4};
  x.shape = {4};
  Array arrays[] = {arrayOver(names[0], x, std::as_bytes(std::span(values)))};
  writeSafetensors(arrays, folder.path / "data");
  DataFile data(folder.path / "data");
  TrainOptions options;
  options.batches.epochs = 3;
  Trainer trainer(runtime, "program", data, options);
  StepLog log(folder.path / "log", names);

  int64_t before = allocations;
  float sum = 0;
  while (!trainer.isDone()) {
    StepResult result = trainer.step();
    log.append(result, 1);
    sum += result.skipped ? 100 : result.loss;
  }
  int64_t after = allocations;
  CHECK(before > 0);
  CHECK(after == before);
  CHECK(sum == 3 * 107);
  CHECK(std::ranges::count(readFile(folder.path / "log"), '\n') == 12);
}
