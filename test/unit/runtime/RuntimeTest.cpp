//===- RuntimeTest.cpp - Loading and calling programs ---------------------===//

#include "runtime/cpu/Threads.h"
#include "runtime/format/CpuFeatures.h"
#include "test/unit/runtime/Programs.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using enum ElementType;

/// A `Run` entry that adds half of its input to its output.
static Program halvingProgram(int64_t size) {
  ProgramBuilder builder;
  builder.addCode();
  builder.beginEntry(EntryKind::Run);
  BufferT x = builder.input("x", F32, {size});
  builder.launch(kernel("addHalf", size), {x},
                 {builder.output("y", F32, {size})});
  return std::move(builder.program);
}

static std::span<float> callHalving(Runtime &runtime, float input) {
  const EntryT &entry = *runtime.entries(EntryKind::Run).at(0);
  std::span<float> output = runtime.view<float>(*entry.outputs[0]);
  std::ranges::fill(runtime.view<float>(*entry.inputs[0]), input);
  std::ranges::fill(output, 0);
  runtime.call(entry);
  return output;
}

static std::string loadError(Program program, int threads = 1) {
  return errorOf([&] {
    Runtime runtime(std::move(program), {.threads = threads, .name = "a.demi"});
    for (const auto &entry : runtime.description().entries)
      runtime.warmUp(*entry);
  });
}

TEST_CASE("each task of a kernel runs once") {
  int64_t tasks = GENERATE(0, 1, 2, 7, 1000);
  Runtime runtime(halvingProgram(tasks), {.threads = GENERATE(1, 2, 5)});
  CHECK(std::ranges::count(callHalving(runtime, 6), 3) == tasks);
}

TEST_CASE("tasks are shared among the threads asked for") {
  int threads = GENERATE(1, 3);
  std::vector<double> ids =
      run(kernel("recordThread", threads), {}, {{I64, {threads}}}, threads)[0]
          .values;
  CHECK(std::ssize(std::set(ids.begin(), ids.end())) == threads);
  CHECK(
      run(kernel("recordThread", 1), {}, {{I64, {1}}}, threads)[0].values[0] ==
      syscall(SYS_gettid));
}

TEST_CASE("a tiny program gets one thread, unless more are asked for") {
  CHECK(Runtime(halvingProgram(8)).threads() == 1);
  CHECK(Runtime(halvingProgram(8), {.threads = 2}).threads() == 2);
}

TEST_CASE("a call flushes denormals on every thread, and only while it runs") {
  unsigned mode = _mm_getcsr() & ~_MM_EXCEPT_MASK;
  Runtime runtime(halvingProgram(8), {.threads = GENERATE(1, 4)});
  CHECK(std::ranges::count(callHalving(runtime, 0x1p-126F), 0) == 8);
  CHECK(std::ranges::count(callHalving(runtime, 0x1p-125F), 0x1p-126F) == 8);
  CHECK((_mm_getcsr() & ~_MM_EXCEPT_MASK) == mode);
}

TEST_CASE("programs keep their own code and state") {
  std::optional<Runtime> first(std::in_place, halvingProgram(3));
  Runtime second(halvingProgram(5));
  std::span<float> output = callHalving(second, 8);
  CHECK(callHalving(*first, 2)[0] == 1);
  first.reset();
  Runtime third(halvingProgram(1));
  CHECK(callHalving(third, 4)[0] == 2);
  CHECK(output[0] == 4);
  Runtime moved = std::move(second);
  CHECK(callHalving(moved, 6)[4] == 3);
}

TEST_CASE("loading sets the variables and prepares the copies") {
  Runtime runtime(sampleProgram());
  std::span weight =
      runtime.view<float>(*runtime.findVariable(Role::Parameter, "w"));
  std::span copy =
      runtime.view<float>(*runtime.findVariable(Role::HalfCopy, "w"));
  CHECK(std::ranges::count(weight, 0) < std::ssize(weight));
  CHECK(std::ranges::equal(weight, copy));
  weight[5] = 99;
  runtime.prepare();
  CHECK(copy[5] == 99);
  CHECK(runtime.findVariable(Role::Moment, "w") == nullptr);
}

TEST_CASE("controls are read and written by name and type") {
  Runtime runtime(sampleProgram());
  CHECK(runtime.control(control::learningRate) == 0.25F);
  runtime.setControl(control::learningRate, 3);
  CHECK(runtime.control(control::learningRate) == 3);
  CHECK(runtime.counter(control::updateCount) == 7);
  runtime.setCounter(control::updateCount, int64_t{1} << 40);
  CHECK(runtime.counter(control::updateCount) == int64_t{1} << 40);
  CHECK_FALSE(runtime.hasControl(control::momentum));
  CHECK_THAT(errorOf([&] { runtime.setControl(control::momentum, 1); }),
             ContainsSubstring("no F32 control 'momentum'"));
  CHECK_THAT(errorOf([&] { runtime.counter(control::learningRate); }),
             ContainsSubstring("no I64 control 'lr'"));
}

TEST_CASE("entries are found by kind and input shapes") {
  Runtime runtime(sampleProgram());
  const EntryT *step = runtime.entries(EntryKind::Train).at(0);
  CHECK(runtime.findEntry(EntryKind::Train, {{2, 6, 3}, {2}}) == step);
  CHECK(runtime.findEntry(EntryKind::Train, {{2, 6, 3}}) == step);
  CHECK(runtime.findEntry(EntryKind::Train, {{3, 6, 3}}) == nullptr);
  CHECK(runtime.findEntry(EntryKind::Train, {{2, 6, 3}, {2}, {1}}) == nullptr);
  CHECK(runtime.findEntry(EntryKind::Run, {{2, 6, 3}}) == nullptr);
  CHECK_THAT(errorOf([&] { Runtime(sampleProgram()).call(*step); }),
             ContainsSubstring("another program"));
}

TEST_CASE("an entry still runs after a later one has grown the workspace") {
  ProgramBuilder builder;
  for (int64_t size : {4, 700}) {
    builder.beginEntry(EntryKind::Run);
    BufferT x = builder.input("x", F16, {size, size});
    builder.launch(MatMulT(), {x, x}, {builder.output("y", F32, {size, size})});
  }
  Runtime runtime(std::move(builder.program));
  for (int64_t size : {4, 700, 4}) {
    const EntryT &entry = *runtime.findEntry(EntryKind::Run, {{size, size}});
    constexpr uint16_t one = 0x3c00;
    std::ranges::fill(runtime.view<uint16_t>(*entry.inputs[0]), one);
    runtime.call(entry);
    CHECK(std::ranges::count(runtime.view<float>(*entry.outputs[0]), size) ==
          size * size);
  }
}

TEST_CASE("a failed index check names the node and the row") {
  Program program = halvingProgram(1);
  EntryT &entry = *program.description.entries[0];
  IndexCheckT &check =
      *entry.index_checks.emplace_back(std::make_unique<IndexCheckT>());
  check.node = "/embed/Gather";
  check.extent = 50;
  check.buffer = std::make_unique<BufferT>(*entry.outputs[0]->buffer);
  Runtime runtime(std::move(program));
  CHECK_THAT(errorOf([&] { callHalving(runtime, 2 * (3 + 1)); }),
             ContainsSubstring("'/embed/Gather'") &&
                 ContainsSubstring("row 3") &&
                 ContainsSubstring("50 elements"));
  CHECK(callHalving(runtime, 0)[0] == 0);
}

TEST_CASE("a program that this machine cannot run is refused by name") {
  Program program = halvingProgram(4);
  DescriptionT &description = program.description;
  REQUIRE(loadError(program) == "");
  std::string cause;
  SECTION("features") {
    description.features = {"avx2", "sve", "neon"};
    cause = "CPU features that this machine lacks: neon, sve\n";
  }
  SECTION("target") {
    description.target = "tpu";
    cause = "target 'tpu'";
  }
  SECTION("memory") {
    description.scratch_bytes = uint64_t{1} << 45;
    cause = "needs 33554432 MiB of memory";
  }
  SECTION("code") {
    program.data[0] = {};
    cause = "cannot load the program's code";
  }
  SECTION("symbol") {
    description.entries[0]->launches[0]->operation.AsKernel()->symbol = "gone";
    cause = "lacks the kernel 'gone'";
  }
  CHECK_THAT(loadError(program), Catch::Matchers::StartsWith("a.demi: ") &&
                                     ContainsSubstring(cause));
}

TEST_CASE("an absurd number of threads is refused") {
  CHECK_THAT(loadError(sampleProgram(), GENERATE(-1, 1000000)),
             ContainsSubstring("from 1 to 1024"));
}

TEST_CASE("a container's CPU quota is read from either kind of control group") {
  TemporaryFolder group;
  CHECK_FALSE(cpu::readCpuQuota(group.path));
  std::ofstream(group.path / "cpu.max") << "max 100000\n";
  CHECK_FALSE(cpu::readCpuQuota(group.path));
  std::ofstream(group.path / "cpu.max") << "250000 100000\n";
  CHECK(cpu::readCpuQuota(group.path) == 3);

  std::filesystem::remove(group.path / "cpu.max");
  std::filesystem::create_directory(group.path / "cpu");
  std::ofstream(group.path / "cpu/cpu.cfs_period_us") << "100000\n";
  std::ofstream(group.path / "cpu/cpu.cfs_quota_us") << "-1\n";
  CHECK_FALSE(cpu::readCpuQuota(group.path));
  std::ofstream(group.path / "cpu/cpu.cfs_quota_us") << "200000\n";
  CHECK(cpu::readCpuQuota(group.path) == 2);
}

TEST_CASE("ranks share their cores, unless they are told otherwise") {
  cpu::TeamScope cores(8);
  int alone = cpu::chooseTeamSize(0);
  bool isTold = std::getenv("OMP_NUM_THREADS") != nullptr;
  CHECK(cpu::chooseTeamSize(0, 3) == (isTold ? 8 : std::min(alone, 2)));
  CHECK(cpu::chooseTeamSize(0, 9) == (isTold ? 8 : 1));
  CHECK(cpu::chooseTeamSize(5, 9) == 5);
}

TEST_CASE("the variable that limits oneDNN hides features") {
  const char *setting = std::getenv("ONEDNN_MAX_CPU_ISA");
  std::string isa = setting ? setting : "";
  CHECK(hostHasFeature("avx2"));
  CHECK(hostHasFeature("avx512f") ==
        (isa != "AVX2" && __builtin_cpu_supports("avx512f")));
  CHECK(hostHasFeature("avx512bf16") ==
        (isa != "AVX2" && isa != "AVX512_CORE" &&
         __builtin_cpu_supports("avx512bf16")));
}

TEST_CASE("DEMI_PROFILE prints a table for each entry that ran") {
  TemporaryFolder folder;
  std::filesystem::path log = folder.path / "profile.txt";
  int savedStderr = dup(STDERR_FILENO);
  REQUIRE(std::freopen(log.c_str(), "w", stderr));
  setenv("DEMI_PROFILE", "1", /*overwrite=*/1);
  {
    Runtime runtime(sampleProgram());
    runtime.call(*runtime.entries(EntryKind::Train).at(0));
  }
  unsetenv("DEMI_PROFILE");
  std::fflush(stderr);
  dup2(savedStderr, STDERR_FILENO);
  close(savedStderr);
  CHECK_THAT(
      readFile(log),
      ContainsSubstring("profile of Train x[2, 6, 3] rows[2], 1 calls") &&
          ContainsSubstring("f32[2, 3, 4] f32[2, 5, 4] -> f32[2, 3, 5]") &&
          ContainsSubstring("4 launches"));
}
