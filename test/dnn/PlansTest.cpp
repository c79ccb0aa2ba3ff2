//===- PlansTest.cpp - Real cuDNN takes the runtime's graphs --------------===//

#include "test/dnn/Cases.h"
#include "test/dnn/Planner.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;
using demi::format::Direction;
using demi::format::ElementType;

static Planner plannerFor(const std::string &architecture,
                          bool deterministic = false) {
  return Planner(DEMI_DEVICES "/" + architecture + ".json", deterministic);
}

TEST_CASE("Every kind of convolution has a plan") {
  for (auto [architecture, type] : {std::pair{"sm_75", ElementType::F16},
                                    {"sm_86", ElementType::F32},
                                    {"sm_90", ElementType::BF16}}) {
    Planner planner = plannerFor(architecture);
    for (const ConvolutionCase &of : convolutionCases())
      for (Direction direction : {Direction::Forward, Direction::InputGradient,
                                  Direction::WeightGradient}) {
        CAPTURE(architecture, of.name, direction);
        CHECK_THAT(planner.plan(of.launch(direction, type)), StartsWith("eng"));
      }
  }
}

TEST_CASE("Attention with every option has a plan in both directions") {
  AttentionCase of{.name = "",
                   .heads = 4,
                   .bias = {2, 1, 13, 13},
                   .packed = true,
                   .causal = true,
                   .ratio = 0.1};
  Planner planner = plannerFor("sm_80");
  CHECK_THAT(planner.plan(of.launch(Direction::Forward)), StartsWith("eng"));
  CHECK_THAT(planner.plan(of.launch(Direction::InputGradient)),
             StartsWith("eng"));
}

TEST_CASE("Gradients have deterministic plans") {
  Planner planner = plannerFor("sm_90", /*deterministic=*/true);
  for (const ConvolutionCase &of : convolutionCases())
    for (Direction direction :
         {Direction::InputGradient, Direction::WeightGradient}) {
      CAPTURE(of.name, direction);
      CHECK_THAT(planner.plan(of.launch(direction, ElementType::F16)),
                 StartsWith("eng"));
    }
  AttentionCase of{.name = "", .causal = true, .ratio = 0.1};
  CHECK_THAT(planner.plan(of.launch(Direction::InputGradient)),
             StartsWith("eng"));
}

TEST_CASE("A graph that no engine takes gets the reason and the way out") {
  auto wayOut = EndsWith("\nnote: compile the model with --no-fused-attention");
  AttentionCase of;
  SECTION("from the frontend") {
    of.features = 12;
    CHECK_THROWS_WITH(plannerFor("sm_90").plan(of.launch(Direction::Forward)),
                      ContainsSubstring("multiple of 8") && wayOut);
  }
  SECTION("from the library") {
    CHECK_THROWS_WITH(
        plannerFor("sm_75").plan(of.launch(Direction::InputGradient)),
        StartsWith("cuDNN has no plan for it on sm_75: ") &&
            ContainsSubstring("Hopper") && !ContainsSubstring("Warning") &&
            wayOut);
  }
}
