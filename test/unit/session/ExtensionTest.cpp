//===- ExtensionTest.cpp - Programs that share one state ------------------===//

#include "test/unit/session/Models.h"

#ifdef DEMI_TESTS_CUDA
#include "test/standin/Probe.h"
#include "test/standin/Setting.h"
#endif

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using enum ElementType;

namespace {

Tensor filled(double value, int64_t count = 16) {
  return {F32, {count}, std::vector<double>(count, value)};
}

/// Its `Train` entry sets the weights "a" and "b" to its input. Its `Predict`
/// entry returns the copies of those in `copied`, which are all that it has.
Program copying(const std::string &target, const std::string &copied,
                size_t spareScratch = 0) {
  ProgramBuilder b(target);
  std::map<char, BufferT> weights, copies;
  for (char name : {'a', 'b'})
    weights[name] = b.variable({name}, Role::Parameter, filled(1));
  for (char name : copied)
    copies[name] =
        b.variable(name + std::string(".half"), Role::HalfCopy, filled(0));

  b.beginEntry(EntryKind::Prepare);
  for (const auto &[name, copy] : copies)
    b.launch(CopyT(), {weights[name]}, {copy});
  b.beginEntry(EntryKind::Train);
  BufferT x = b.input("x", F32, {16});
  for (const auto *written : {&weights, &copies})
    for (const auto &[name, buffer] : *written)
      b.launch(CopyT(), {x}, {buffer});
  b.beginEntry(EntryKind::Predict);
  for (const auto &[name, copy] : copies)
    b.launch(CopyT(), {copy}, {b.output({name}, F32, {16})});
  b.program.description.scratch_bytes += spareScratch;
  return b.program;
}

/// Its `Run` entry returns a constant.
Program returning(double value, int64_t count = 16) {
  ProgramBuilder b;
  BufferT constant =
      b.variable("constant0", Role::Constant, filled(value, count));
  b.beginEntry(EntryKind::Run);
  b.launch(CopyT(), {constant}, {b.output("y", F32, {count})});
  return b.program;
}

/// The first element of each output of one of the entries of a kind.
std::vector<float> call(Runtime &runtime, EntryKind kind, size_t which) {
  const EntryT &entry = *runtime.entries(kind).at(which);
  runtime.call(entry);
  std::vector<float> firsts;
  for (const auto &port : entry.outputs)
    firsts.push_back(runtime.view<float>(*port)[0]);
  runtime.releaseViews();
  return firsts;
}

void train(Runtime &runtime, size_t which, float value) {
  const EntryT &entry = *runtime.entries(EntryKind::Train).at(which);
  store(filled(value), runtime.stagedInput(entry, 0));
  runtime.wait(runtime.submit(entry));
}

VariableT &variableOf(Program &program, const std::string &name) {
  return **std::ranges::find(program.description.variables, name,
                             &VariableT::name);
}

} // namespace

TEST_CASE("No entry reads a half copy that another has left stale") {
  std::string target = GENERATE(from_range(allTargets()));
  CAPTURE(target);
  useStandIns();
  const std::string sets[] = {"a", "b", "ab", "", "b"};
  std::mt19937 random(0);
  Runtime runtime(copying(target, sets[0]));
  float weight = 1;
  for (size_t turn = 1, loaded = 1; turn < 200; ++turn) {
    // Each is larger, so the scratch arena moves under the earlier entries.
    if (turn % 25 == 0 && loaded < std::size(sets))
      runtime.extend(copying(target, sets[loaded++], turn << 10));
    size_t which = random() % loaded;
    if (random() % 2)
      train(runtime, which, weight = turn);
    else
      REQUIRE(call(runtime, EntryKind::Predict, which) ==
              std::vector(sets[which].size(), weight));
  }
  CHECK(runtime.description().variables.size() == 4);
  CHECK(runtime.entries(EntryKind::Prepare).size() == 2);
  checkStandIns();
}

TEST_CASE("Only a copy that is stale and needed is derived again") {
  Runtime runtime(copying("cpu", "a"));
  runtime.extend(copying("cpu", "ab"));
  train(runtime, 1, 2);
  // A derivation would put the weight's value back.
  auto marked = [&](const char *name) -> float & {
    return runtime.view<float>(*runtime.findVariable(Role::HalfCopy, name))[0];
  };
  marked("a.half") = marked("b.half") = -1;
  CHECK(call(runtime, EntryKind::Predict, 1) == std::vector<float>{-1, -1});

  train(runtime, 0, 3);
  train(runtime, 0, 4);
  CHECK(call(runtime, EntryKind::Predict, 0) == std::vector<float>{4});
  CHECK(marked("b.half") == -1);
  marked("a.half") = -1;
  CHECK(call(runtime, EntryKind::Predict, 1) == std::vector<float>{-1, 4});
  marked("b.half") = -1;
  CHECK(call(runtime, EntryKind::Predict, 1) == std::vector<float>{-1, -1});
}

TEST_CASE("Constants are shared by their values, and not by their names") {
  Runtime runtime(returning(1));
  for (double value : {2, 1, 2})
    runtime.extend(returning(value));
  runtime.extend(returning(1, 32));
  CHECK(runtime.description().variables.size() == 3);
  for (size_t which = 0; which < 5; ++which)
    CHECK(call(runtime, EntryKind::Run, which)[0] == 1 + which % 2);
}

TEST_CASE("Buffers within a variable, or across several, move with them") {
  auto build = [](const std::string &order) {
    ProgramBuilder b;
    std::map<char, BufferT> weights;
    for (char name : order)
      weights[name] = b.variable({name}, Role::Parameter, filled(name, 32));
    BufferT across = weights['a'];
    across.offset += 64;
    across.shape = {weights['b'].offset > across.offset
                        ? int64_t(weights['b'].offset - across.offset) / 4 + 1
                        : 16};
    b.beginEntry(EntryKind::Run);
    b.launch(CopyT(), {across}, {b.output("y", F32, across.shape)});
    return b.program;
  };
  Runtime runtime(build("cab"));
  runtime.extend(build("ab"));
  const EntryT &entry = *runtime.entries(EntryKind::Run)[1];
  runtime.call(entry);
  CHECK(runtime.view<float>(*entry.outputs[0]).front() == 'a');
  CHECK(runtime.view<float>(*entry.outputs[0]).back() == 'b');

  Runtime reversed(build("bac"));
  CHECK_THAT(errorOf([&] { reversed.extend(build("cab")); }),
             ContainsSubstring("needs 'a' and 'b' side by side"));
}

TEST_CASE("A program that cannot share the state is refused") {
  Program first = copying("cpu", "a");
  first.description.optimizer = "sgd";
  Runtime runtime(first);
  auto refusal = [&](auto change) {
    Program other = copying("cpu", "b");
    other.description.optimizer = "sgd";
    change(other);
    return errorOf([&] { runtime.extend(std::move(other)); });
  };
  CHECK_THAT(refusal([](Program &p) { p.description.precision = "bf16"; }),
             ContainsSubstring("its precision is 'bf16'"));
  CHECK_THAT(refusal([](Program &p) { p.description.optimizer = "adam"; }),
             ContainsSubstring("its optimizer is 'adam'"));
  CHECK_THAT(refusal([](Program &p) { p = copying("cuda", "b"); }),
             ContainsSubstring("its target is 'cuda'"));
  CHECK_THAT(
      refusal([](Program &p) { variableOf(p, "a").buffer->shape = {4, 4}; }),
      ContainsSubstring("its 'a' is F32[4, 4], and the program's is F32[16]"));
  CHECK_THAT(refusal([](Program &p) {
               variableOf(p, "a").data_offset = -1;
               variableOf(p, "a").name = "c";
             }),
             ContainsSubstring("no value for the weight 'c'"));
  CHECK_THAT(
      refusal([](Program &p) { p.description.scratch_bytes = 1ULL << 45; }),
      ContainsSubstring("MiB of memory"));

  CHECK(runtime.description().entries.size() == 3);
  CHECK(runtime.description().variables.size() == 3);
  train(runtime, 0, 2);
  CHECK(call(runtime, EntryKind::Predict, 0) == std::vector<float>{2});
  CHECK(refusal([](Program &) {}) == "");
}

TEST_CASE("The first Update knows every accumulator") {
  auto build = [](const std::string &names) {
    ProgramBuilder b;
    b.beginEntry(EntryKind::Update);
    for (char name : names)
      b.launch(CopyT(), {b.variable({name}, Role::Accumulator, filled(0))},
               {b.output({name}, F32, {16})});
    return b.program;
  };
  Runtime runtime(build("a"));
  for (const char *names : {"ab", "b"}) {
    runtime.extend(build(names));
    CHECK(runtime.entries(EntryKind::Update)[0]->outputs.size() == 2);
  }
  CHECK_THAT(errorOf([&] { runtime.extend(build("ac")); }),
             ContainsSubstring("only it accumulates 'c'"));
}

TEST_CASE("Programs keep no file open, however many there are") {
  auto countOpenFiles = [] {
    return std::ranges::distance(
        std::filesystem::directory_iterator("/proc/self/fd"));
  };
  ProgramBuilder b;
  b.addCode();
  Runtime runtime(b.program);
  auto before = countOpenFiles();
  for (int i = 0; i < 20; ++i)
    runtime.extend(b.program);
  CHECK(countOpenFiles() == before);
}

#ifdef DEMI_TESTS_CUDA
TEST_CASE("On a GPU, programs take turns in one scratch arena") {
  useStandIns();
  constexpr size_t mebibyte = 1 << 20;
  standin::Setting memory("DEMI_STAND_IN_MEMORY", std::to_string(8 * mebibyte));
  Runtime runtime(copying("cuda", "a", 4 * mebibyte));
  train(runtime, 0, 2);
  // There is no room for the old arena beside the new one.
  runtime.extend(copying("cuda", "a", 6 * mebibyte));
  CHECK(runtime.deviceUse()->bytes < 7 * mebibyte);
  CHECK_THAT(
      errorOf([&] { runtime.extend(copying("cuda", "b", 9 * mebibyte)); }),
      ContainsSubstring("10 MiB of GPU memory"));
  CHECK(call(runtime, EntryKind::Predict, 1) == std::vector<float>{2});

  train(runtime, 0, 3);
  train(runtime, 1, 3);
  int64_t captures = standin::countOf("cuStreamBeginCapture");
  int64_t allocations = standin::countOf("cuMemAlloc");
  REQUIRE(captures > 0);
  runtime.extend(copying("cuda", "a"));
  for (size_t which : {0, 1, 0})
    train(runtime, which, 4);
  CHECK(standin::countOf("cuStreamBeginCapture") == captures);
  CHECK(standin::countOf("cuMemAlloc") == allocations);
  checkStandIns();
}
#endif
