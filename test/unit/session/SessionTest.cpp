//===- SessionTest.cpp - Training on the caller's batches -----------------===//

#include "runtime/data/Conversion.h"
#include "test/unit/session/Models.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>

using namespace demi;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using enum format::EntryKind;

static auto isNear(const std::vector<double> &expected, double margin = 1e-5) {
  return Catch::Matchers::Approx(expected).margin(margin);
}

static void checkWeights(Session &session, const Linear &expected) {
  Values weights = valuesOf(session.weights());
  CHECK_THAT(weights["w"], isNear(expected.w));
  CHECK_THAT(weights["b"], isNear(expected.b));
}

TEST_CASE("A session that began by predicting trains as the formulas say") {
  TestCompiler compiler(linearGraph(), "fp32");
  Linear expected = linearWeights();
  Rows small(3, 1), large(40, 2);
  compiler.options.loss = "none";
  Program first = compiler.compileFirst({Predict}, {linearBatch(small)});
  compiler.options.loss = "cross-entropy";
  Session session(std::move(first), testOptions(), &compiler);
  int compilations = 0;
  compiler.onCall = [&](std::string_view) { ++compilations; };

  const std::byte *place = session.weights()[0].bytes.data();
  for (int round = 0; round < 2; ++round) {
    double rate = session.learningRate();
    CHECK_THAT(valuesOf(session.compute(linearBatch(small), Predict))["logits"],
               isNear(expected.logits(small)));
    CHECK_THAT(step(session, linearBatch(small)).loss,
               WithinAbs(expected.step({small}, rate), 1e-5));
    Linear::Findings found = expected.examine({large});
    Session::Gradients gradients = session.findGradients(linearBatch(large));
    CHECK_THAT(gradients.loss, WithinAbs(found.loss, 1e-5));
    CHECK_THAT(valuesOf(gradients.arrays)["w"], isNear(found.w));
    Evaluation evaluation = session.evaluate(linearBatch(large));
    CHECK_THAT(evaluation.loss(), WithinAbs(found.loss, 1e-5));
    CHECK(evaluation.correct == found.correct);

    StepResult both = session.step({{linearBatch(large), linearBatch(small)}});
    CHECK_THAT(both.loss, WithinAbs(expected.step({large, small}, rate), 1e-5));
    CHECK(both.samples == 43);
    checkWeights(session, expected);
    session.setLearningRate(0.25);
  }
  CHECK(compilations == 4);
  CHECK(session.weights()[0].bytes.data() == place);
  CHECK(session.record().steps.size() == 4);
  CHECK(session.description().loss == "cross-entropy");

  session.selectVariant(7);
  step(session, linearBatch(small));
  session.selectVariant(0);
  step(session, linearBatch(small));
  CHECK(compilations == 5);
}

TEST_CASE("Arrays may be of any type and order, in any order") {
  Rows rows(3, 1);
  TestCompiler compiler(linearGraph(), "fp32");
  Session session(compiler.compileFirst({Train}, {linearBatch(rows)}),
                  testOptions());
  std::vector<int16_t> swapped;
  for (int column = 0; column < 4; ++column)
    for (int row = 0; row < 3; ++row)
      swapped.push_back(static_cast<int16_t>(rows.x[4 * row + column] * 256));
  Array x = arrayOf("x", ScalarType::I16, {3, 4}, swapped);
  x.isColumnMajor = x.isBigEndian = true;
  Array labels = convertedTo(ScalarType::F16, linearBatch(rows)[1]);
  labels.shape = {3, 1};

  Linear expected = linearWeights();
  CHECK_THAT(step(session, {labels, x}).loss,
             WithinAbs(expected.step({rows}, 0.1), 1e-5));
  checkWeights(session, expected);
}

TEST_CASE("A batch that cannot be taken is refused, and changes nothing") {
  Rows rows(3, 1);
  Batch good = linearBatch(rows);
  TestCompiler compiler(linearGraph(), "fp32");
  Session session(compiler.compileFirst({Train}, {good}), testOptions());
  auto refusal = [&](const Batch &batch) {
    return errorOf([&] { step(session, batch); });
  };
  Array stranger = good[0], torn = good[0];
  stranger.origin.name = "y";
  torn.bytes = torn.bytes.first(8);

  CHECK(refusal({good[0]}) ==
        "array 'labels' is missing\nnote: the batch holds 'x'; the model wants "
        "'x' and 'labels'");
  CHECK_THAT(refusal({}), ContainsSubstring("'x' and 'labels' are missing"));
  CHECK_THAT(refusal({good[0], good[1], stranger}),
             ContainsSubstring("'y' is not among the model's inputs"));
  CHECK(refusal({good[0], good[1], good[0]}) == "array 'x' is given twice");
  CHECK_THAT(refusal(linearBatch(Rows(0, 1))), ContainsSubstring("is empty"));
  CHECK_THAT(refusal(linearBatch(Rows(5, 1))),
             ContainsSubstring("array 'x' has the shape [5, 4], but the "
                               "program takes [3, 4]"));
  CHECK_THAT(refusal({good[0], arrayOf("labels", ScalarType::I8, {3},
                                       std::vector<int8_t>{0, 3, 1})}),
             ContainsSubstring("'labels' holds 3 in row 1, which is out of"));
  CHECK_THAT(refusal({torn, good[1]}), ContainsSubstring("has 8 bytes"));
  CHECK_THAT(errorOf([&] { session.step({{good, good}}); }),
             ContainsSubstring("has no Accumulate entry"));
  CHECK_THAT(errorOf([&] { session.setWeights({stranger}); }),
             ContainsSubstring("has no weight named 'y'"));
  CHECK(session.progress().steps == 0);

  rows.x[9] = INFINITY;
  Batch bad = linearBatch(rows);
  StepResult skipped = step(session, bad);
  CHECK(skipped.skipped);
  REQUIRE(skipped.overflow == StepResult::Overflow::Data);
  CHECK(skipped.badData->row == 2);
  CHECK(session.record().events.at(0).node == "x");
  checkWeights(session, linearWeights());
}

TEST_CASE("A program that is sharded for one rank trains in a session") {
  TestCompiler compiler(linearGraph(), "fp32");
  compiler.options.shardedFor = {1};
  Rows small(3, 1), large(40, 2);
  Session session(compiler.compileFirst({Accumulate}, {linearBatch(small)}),
                  testOptions(), &compiler);
  Linear expected = linearWeights();
  for (const Rows &rows : {small, large, small})
    CHECK_THAT(step(session, linearBatch(rows)).loss,
               WithinAbs(expected.step({rows}, 0.1), 1e-5));
  checkWeights(session, expected);
}

TEST_CASE("Shapes that join one by one train as if compiled together") {
  std::string target = GENERATE(from_range(allTargets()));
  CAPTURE(target);
  TestCompiler compiler(taggerGraph(), "fp16", target);
  compiler.options.optimizer = "adamw";
  SessionOptions options = testOptions();
  options.training.learningRate = 0.01F;
  options.training.schedule = control::Schedule::Cosine;
  options.training.batches.steps = 30;
  options.training.seed = 5;
  const std::pair<int64_t, int64_t> shapes[] = {{2, 3}, {3, 9}};
  Program whole =
      compiler.compileFirst({Train, Accumulate, Predict},
                            {taggerBatch(2, 3, 0), taggerBatch(3, 9, 0)});

  for (unsigned seed = 0; seed < (target == "cpu" ? 8 : 1); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    auto draw = [&] {
      auto [size, length] = shapes[random() % 2];
      return taggerBatch(size, length, random());
    };
    Session together(whole, options);
    Session growing(compiler.compileFirst({seed % 2 ? Train : Predict},
                                          {taggerBatch(2, 3, 0)}),
                    options, &compiler);
    for (int turn = 0; turn < 16; ++turn) {
      CAPTURE(turn);
      std::vector<Batch> batches = {draw()};
      unsigned choice = random() % 3;
      if (choice == 0) {
        REQUIRE(valuesOf(growing.compute(batches[0], Predict)) ==
                valuesOf(together.compute(batches[0], Predict)));
        continue;
      }
      if (choice == 1)
        batches.push_back(draw());
      StepResult actual = growing.step(batches);
      StepResult expected = together.step(batches);
      REQUIRE(!actual.skipped);
      REQUIRE(actual.loss == expected.loss);
      REQUIRE(actual.lossScale == expected.lossScale);
      REQUIRE(actual.learningRate == expected.learningRate);
    }
    Values expected = valuesOf(together.weights());
    for (const auto &[name, values] : valuesOf(growing.weights())) {
      CAPTURE(name);
      CHECK(values == expected.at(name));
    }
  }
  checkStandIns();
}

TEST_CASE("The weights that a program trains are those that are saved") {
  TestCompiler compiler(linearGraph(), "fp32");
  Batch batch = linearBatch(Rows(3, 1));
  Program first = compiler.compileFirst({Predict}, {batch});
  compiler.options.freeze = {"^b$"};
  Session session(std::move(first), testOptions(), &compiler);
  step(session, batch);
  CHECK(valuesOf(session.weights())["b"] == linearWeights().b);

  TemporaryFolder folder;
  DataFile saved(session.saveCheckpoint(folder.path));
  CHECK(saved.namesOtherThan({}) == std::vector<std::string>{"w"});
}

TEST_CASE("An exporter's tensor belongs to its own compilation") {
  auto graphWith = [](const std::string &factor) {
    return "g (float[batch, 4] x) => (float[batch, 4] y) <float val_1 = {" +
           factor + "}> { y = Mul(x, val_1) }";
  };
  struct Exporter : TestCompiler {
    using TestCompiler::TestCompiler;
    Program compile(format::EntryKind kind, const Batch &batch) override {
      return compileFirst({kind}, {batch});
    }
  } first(graphWith("2.0"), "fp32"), later(graphWith("3.0"), "fp32");
  auto ones = [](int64_t rows) {
    return Batch{arrayOf("x", ScalarType::F32, {rows, 4},
                         std::vector<float>(4 * rows, 1))};
  };
  Session session(first.compile(Predict, ones(1)), {}, &later);
  CHECK(valuesOf(session.compute(ones(2), Predict))["y"][0] == 3);
  CHECK(valuesOf(session.compute(ones(1), Predict))["y"][0] == 2);
}
