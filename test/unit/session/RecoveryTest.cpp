//===- RecoveryTest.cpp - How a session goes on after a fault -------------===//

#include "test/unit/session/Models.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>

using namespace demi;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;
using enum format::EntryKind;

namespace {
/// Neither a `demi::Error` nor any standard exception.
struct Interrupt {};

/// Its product is beyond FP16 for large inputs, and the logits are not.
const std::string steepGraph = R"(
  steep (float[batch, 4] x) => (float[batch, 3] logits)
  <float[4, 3] w = {9.0, 8.0, 7.0, 6.0, 9.0, 8.0, 7.0, 6.0, 9.0, 8.0, 8.0, 6.0}> {
    shrink = Constant<value = float {0.0001}>()
    product = MatMul(x, w)
    logits = Mul(product, shrink)
  })";

Batch steepBatch(int64_t count, float factor) {
  Rows rows(count, 1);
  for (float &value : rows.x)
    value *= factor;
  return linearBatch(rows);
}

TestCompiler taggerCompiler(const std::string &target = "cpu") {
  return {taggerGraph(), "fp16", target};
}
} // namespace

TEST_CASE("A bad index leaves no trace") {
  std::string target = GENERATE(from_range(allTargets()));
  CAPTURE(target);
  TestCompiler compiler = taggerCompiler(target);
  compiler.options.optimizer = "adamw";
  Batch good = taggerBatch(2, 3, 1), bad = good;
  bad[0] = arrayOf("ids", ScalarType::I64, {2, 3},
                   std::vector<int64_t>{0, 1, 2, 3, 10, 4});
  Program program = compiler.compileFirst({Train}, {good});
  Session troubled(program, testOptions(), &compiler);
  Session calm(program, testOptions(), &compiler);

  // The first is met while the loss scale is being measured.
  for (int round = 0; round < 2; ++round) {
    for (const std::vector<Batch> &batches :
         {std::vector<Batch>{bad}, {good, bad}, {bad, good}})
      CHECK_THAT(errorOf([&] { troubled.step(batches); }),
                 ContainsSubstring("index out of range in row 1"));
    CHECK_THROWS_AS(troubled.findGradients(bad), Error);
    CHECK(troubled.findGradients(good).arrays.size() == 3);
    for (const std::vector<Batch> &batches :
         {std::vector<Batch>{good}, {good, good}}) {
      StepResult actual = troubled.step(batches), expected = calm.step(batches);
      CHECK(actual.step == expected.step);
      CHECK(actual.loss == expected.loss);
      CHECK(actual.lossScale == expected.lossScale);
    }
  }
  CHECK(valuesOf(troubled.weights()) == valuesOf(calm.weights()));
  checkStandIns();
}

TEST_CASE("An overflow is widened, even if the compiler is interrupted") {
  TestCompiler compiler(steepGraph, "fp16"), full(steepGraph, "fp32");
  Batch mild = steepBatch(3, 1), steep = steepBatch(3, 4000);
  SessionOptions options = testOptions();
  options.training.learningRate = 1e-3F;
  Session session(compiler.compileFirst({Train}, {mild}), options, &compiler);
  Session exact(full.compileFirst({Train}, {mild}), options);
  step(session, mild);
  step(exact, mild);

  Values before = valuesOf(session.weights());
  for (std::string_view victim : {"reference", "widen", "compile"}) {
    compiler.onCall = [&](std::string_view call) {
      if (call == victim)
        throw Interrupt();
    };
    CHECK_THROWS_AS(step(session, steep), Interrupt);
    CHECK(session.progress().steps == 1);
    CHECK(valuesOf(session.weights()) == before);
  }
  compiler.onCall = [](std::string_view) {};
  for (const Batch &batch : {steep, mild, steep}) {
    StepResult result = step(session, batch);
    CHECK(!result.skipped);
    CHECK_THAT(result.loss, WithinRel(step(exact, batch).loss, 1e-3F));
  }
  CHECK_THAT(session.record().policy, ContainsSubstring("\"product\""));

  TemporaryFolder folder;
  session.saveCheckpoint(folder.path);
  TestCompiler again(steepGraph, "fp16");
  Session resumed(again.compileFirst({Train}, {mild}), options, &again);
  REQUIRE(resumed.resume(folder.path));
  StepResult result = step(resumed, steep);
  CHECK(result.overflow == StepResult::Overflow::None);
  CHECK(result.loss == step(session, steep).loss);
}

TEST_CASE("With no compiler, a step that needs widening is taken back") {
  TestCompiler compiler(steepGraph, "fp16");
  Batch mild = steepBatch(3, 1);
  Program program = compiler.compileFirst({Train}, {mild});
  Session troubled(program, testOptions()), calm(program, testOptions());
  CHECK_THAT(errorOf([&] { step(troubled, steepBatch(3, 4000)); }),
             ContainsSubstring("beyond the precision of fp16 in step 1"));
  CHECK(step(troubled, mild).step == step(calm, mild).step);
  CHECK(valuesOf(troubled.weights()) == valuesOf(calm.weights()));
}

TEST_CASE("A session that has stalled can go on with better data") {
  Rows rows(3, 1);
  Batch good = linearBatch(rows);
  rows.x[4] = NAN;
  Batch bad = linearBatch(rows);
  TestCompiler compiler(linearGraph(), "fp32");
  Session session(compiler.compileFirst({Train}, {good}), testOptions());
  for (int i = 0; i < 99; ++i)
    step(session, bad);
  CHECK_THAT(errorOf([&] { step(session, bad); }),
             ContainsSubstring("100 steps in a row were skipped"));
  StepResult result = step(session, good);
  CHECK(result.step == 100);
  CHECK_THAT(result.loss,
             WithinRel(linearWeights().step({Rows(3, 1)}, 0.1), 1e-5));
}

TEST_CASE("A resumed session repeats the run") {
  TestCompiler compiler = taggerCompiler();
  compiler.options.optimizer = "adamw";
  Batch small = taggerBatch(2, 3, 1), large = taggerBatch(3, 9, 2);
  auto start = [&](format::EntryKind kind) {
    return Session(compiler.compileFirst({kind}, {small}), testOptions(),
                   &compiler);
  };
  TemporaryFolder folder;
  Session original = start(Train);
  CHECK(!original.resume(folder.path / "none"));
  step(original, small);
  step(original, large);
  original.saveCheckpoint(folder.path);
  Values logits = valuesOf(original.compute(small, Predict));
  step(original, large);
  float loss = step(original, small).loss;

  auto checkResumes = [&](Session &session) {
    REQUIRE(session.resume(folder.path));
    CHECK(session.progress().steps == 2);
    CHECK(valuesOf(session.compute(small, Predict)) == logits);
    CHECK(step(session, large).step == 3);
    CHECK(step(session, small).loss == loss);
    CHECK(session.takeWarnings().empty());
  };
  Session stranger = start(Train), predictor = start(Predict);
  CHECK_THAT(errorOf([&] { stranger.saveCheckpoint(folder.path); }),
             ContainsSubstring("holds an earlier run's checkpoint, of step 2"));
  CHECK_THAT(errorOf([&] { predictor.saveCheckpoint(folder.path); }),
             ContainsSubstring("take a step first"));
  checkResumes(original);
  CHECK(original.record().steps.size() == 4);
  checkResumes(stranger);
  checkResumes(predictor);

  std::ofstream(folder.path / "step-000000009.demi-ckpt").close();
  Session edited = start(Predict);
  edited.resume(folder.path);
  CHECK_THAT(edited.takeWarnings().at(0), ContainsSubstring("it is empty"));
  edited.setWeights(
      {arrayOf("w2", ScalarType::F32, {8, 8}, std::vector<float>(64))});
  CHECK_THAT(step(edited, small).loss, WithinRel(std::log(8.0F), 1e-5F));
}
