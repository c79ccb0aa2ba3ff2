//===- CApiTest.cpp - The C interface, on a program of an earlier release -===//

#include "test/unit/session/Linear.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <cmath>
#include <demi/demi.h>
#include <filesystem>
#include <thread>
#include <unistd.h>

using namespace demi::test;
using Catch::Matchers::Approx;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
namespace fs = std::filesystem;

namespace {

constexpr const char *program = DEMI_RELEASED "/linear.demi";

void succeed(demi_status status) {
  INFO(demi_last_error());
  REQUIRE(status == DEMI_OK);
}

std::string refusal(demi_status status,
                    demi_status expected = DEMI_INVALID_ARGUMENT) {
  CHECK(status == expected);
  return demi_last_error();
}

std::vector<double> valuesOf(const demi_tensor &tensor) {
  REQUIRE(tensor.type == DEMI_FLOAT32);
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor.rank; ++axis)
    count *= tensor.shape[axis];
  auto *first = static_cast<const float *>(tensor.data);
  return {first, first + count};
}

struct Fixture {
  Fixture() {
    fs::create_directory(folder);
    succeed(demi_create_options(&options));
    succeed(demi_set_number(options, "lr", 0.125));
    reopen();
  }
  ~Fixture() {
    demi_close(session);
    demi_free_options(options);
    fs::remove_all(folder);
  }

  void reopen() {
    demi_close(session);
    succeed(demi_open(program, options, &session));
  }

  Linear weights() {
    const demi_tensor *tensors = nullptr;
    size_t count = 0;
    succeed(demi_get_weights(session, &tensors, &count));
    REQUIRE(count == 2);
    REQUIRE(tensors[0].name == std::string("w"));
    return {valuesOf(tensors[0]), valuesOf(tensors[1])};
  }

  demi_step_result step() {
    demi_step_result result = {};
    result.size = sizeof result;
    succeed(demi_step(session, batch, 2, &result));
    return result;
  }

  fs::path folder =
      fs::temp_directory_path() / ("demi-c-api-" + std::to_string(getpid()));
  demi_options *options = nullptr;
  demi_session *session = nullptr;
  Rows rows{16, 1};
  int64_t shape[2] = {16, 4};
  demi_tensor batch[2] = {{"labels", DEMI_INT64, 1, shape, rows.labels.data()},
                          {"x", DEMI_FLOAT32, 2, shape, rows.x.data()}};
};

} // namespace

TEST_CASE_METHOD(Fixture, "A program tells what it takes and gives") {
  size_t count = 0;
  succeed(demi_count_variants(session, DEMI_TRAIN, &count));
  CHECK(count == 1);
  const demi_port *ports = nullptr;
  succeed(demi_get_inputs(session, DEMI_TRAIN, 0, &ports, &count));
  REQUIRE(count == 2);
  CHECK(ports[0].name == std::string("x"));
  CHECK(ports[0].type == DEMI_FLOAT32);
  CHECK(std::vector(ports[0].shape, ports[0].shape + ports[0].rank) ==
        std::vector<int64_t>{16, 4});
  CHECK(!ports[0].has_range);
  CHECK(ports[1].type == DEMI_INT64);
  CHECK((ports[1].has_range && ports[1].min == 0 && ports[1].max == 2));
  succeed(demi_get_outputs(session, 0, &ports, &count));
  REQUIRE(count == 1);
  CHECK(ports[0].name == std::string("logits"));
  CHECK_THAT(demi_version(), Catch::Matchers::Matches(R"(\d+\.\d+\.\d+)"));
}

TEST_CASE_METHOD(Fixture, "Steps and predictions follow the formulas") {
  Linear expected = weights();
  for (int64_t number = 1; number <= 3; ++number) {
    float rate = 0;
    succeed(demi_get_learning_rate(session, &rate));
    CHECK(rate == 0.125 * number);
    demi_step_result result = step();
    CHECK_THAT(result.loss, WithinAbs(expected.step({rows}, rate), 1e-5));
    CHECK(result.step == number);
    CHECK(!result.skipped);
    succeed(demi_set_learning_rate(session, rate + 0.125F));
  }
  CHECK_THAT(weights().w, Approx(expected.w).margin(1e-5));

  demi_evaluation evaluation = {sizeof evaluation, 0, 0, 0};
  succeed(demi_evaluate(session, batch, 2, &evaluation));
  CHECK_THAT(evaluation.loss, WithinAbs(expected.examine({rows}).loss, 1e-5));
  CHECK(evaluation.correct == expected.examine({rows}).correct);
  const demi_tensor *outputs = nullptr;
  size_t count = 0;
  succeed(demi_predict(session, batch, 2, &outputs, &count));
  CHECK_THAT(valuesOf(outputs[0]), Approx(expected.logits(rows)).margin(1e-5));

  rows.x[5] = NAN;
  demi_step_result result = step();
  CHECK(result.skipped);
  CHECK(result.cause == std::string("data"));
  CHECK(result.culprit == std::string("x"));
}

TEST_CASE_METHOD(Fixture, "Weights and runs are saved and loaded") {
  const double bias[] = {1, 2, 3};
  const int64_t three = 3;
  demi_tensor weight = {"b", DEMI_FLOAT64, 1, &three, bias};
  succeed(demi_set_weights(session, &weight, 1));
  CHECK(weights().b == std::vector<double>{1, 2, 3});
  step();
  Linear trained = weights();
  fs::path file = folder / "w.safetensors";
  succeed(demi_save_weights(session, file.c_str()));
  succeed(demi_save_checkpoint(session, folder.c_str()));
  float next = step().loss;

  reopen();
  int64_t steps = 0;
  succeed(demi_resume(session, folder.c_str(), &steps));
  CHECK(steps == 1);
  CHECK(step().loss == next);
  CHECK(!demi_take_warning(session));

  succeed(demi_set_text(options, "weights", file.c_str()));
  reopen();
  CHECK(weights().w == trained.w);
}

TEST_CASE_METHOD(Fixture, "A checkpoint of the command line's is resumed") {
  fs::copy(DEMI_RELEASED "/step-000000003.demi-ckpt", folder);
  Linear first = weights();
  succeed(demi_resume(session, folder.c_str(), nullptr));
  CHECK(weights().w != first.w);
  CHECK(step().step == 4);
  CHECK(demi_take_warning(session) ==
        std::string("--lr was 0.1, and is now 0.125"));
}

TEST_CASE_METHOD(Fixture, "Bad arguments are refused, and do no harm") {
  Linear before = weights();
  CHECK(refusal(demi_step(nullptr, batch, 2, nullptr)) ==
        "demi_step: 'session' is null");
  refusal(demi_step(session, nullptr, 2, nullptr));
  refusal(demi_step_over(session, nullptr, 0, nullptr));
  demi_step_result unsized = {};
  refusal(demi_step(session, batch, 2, &unsized));
  refusal(demi_evaluate(session, batch, 2, nullptr));
  refusal(demi_predict(session, batch, 2, nullptr, nullptr));
  refusal(demi_save_weights(session, nullptr));
  refusal(demi_resume(session, nullptr, nullptr));
  const demi_port *ports = nullptr;
  size_t count = 0;
  refusal(demi_get_inputs(session, DEMI_TRAIN, 1, &ports, &count));
  refusal(demi_count_variants(session, 0, &count));
  CHECK_THAT(refusal(demi_set_number(options, "rate", 1)),
             ContainsSubstring("the numbers are lr, "));
  refusal(demi_set_number(options, "lr", NAN));
  refusal(demi_set_number(options, "seed", 1.5));
  refusal(demi_set_text(options, "schedule", "steps"));
  refusal(demi_set_learning_rate(session, -1), DEMI_FAILED);

  const int64_t negative[] = {-16, 4}, huge[] = {INT64_MAX, 4};
  const float *x = rows.x.data();
  for (demi_tensor bad : {demi_tensor{nullptr, DEMI_FLOAT32, 2, shape, x},
                          {"x", 0, 2, shape, x},
                          {"x", DEMI_FLOAT32, -1, shape, x},
                          {"x", DEMI_FLOAT32, 2, nullptr, x},
                          {"x", DEMI_FLOAT32, 2, shape, nullptr},
                          {"x", DEMI_FLOAT32, 2, negative, x},
                          {"x", DEMI_FLOAT32, 2, huge, x}}) {
    demi_tensor tensors[] = {batch[0], bad};
    CHECK(demi_step(session, tensors, 2, nullptr) != DEMI_OK);
  }
  CHECK(weights().w == before.w);
  CHECK(step().step == 1);

  demi_session *other = session;
  CHECK_THAT(refusal(demi_open("no.demi", nullptr, &other), DEMI_FAILED),
             ContainsSubstring("no.demi"));
  CHECK(!other);
  succeed(demi_set_text(options, "schedule", "cosine"));
  CHECK_THAT(refusal(demi_open(program, options, &other), DEMI_FAILED),
             ContainsSubstring("needs the number of steps"));
  std::string elsewhere = "unread";
  std::thread([&] { elsewhere = demi_last_error(); }).join();
  CHECK(elsewhere == "");
}
