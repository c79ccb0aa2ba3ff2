//===- PolicyTest.cpp - Policy files and reports --------------------------===//

#include "compiler/Policy.h"
#include "test/unit/runtime/Programs.h"

#include "llvm/Support/JSON.h"

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <random>

using namespace demi;
using namespace demi::test;

static constexpr std::string_view example = R"(version = 1
[ops] # by type
Softmax = "fp32"
[nodes]
'/head/*' = """half"""
[custom."a.b::Op"]
inputs = [0, 2]
outputs = [1]
product = true
)";

static Policy readPolicy(const TemporaryFolder &folder, std::string_view text) {
  std::ofstream(folder.path / "p.toml", std::ios::binary) << text;
  return Policy::read(folder.path / "p.toml");
}

TEST_CASE("A custom op is found by its domain and its type") {
  Policy policy = readPolicy(TemporaryFolder(), example);
  const Policy::CustomOp *custom = policy.findCustomOp("a.b", "Op");
  REQUIRE(custom);
  CHECK(custom->inputs == std::vector<unsigned>{0, 2});
  CHECK(custom->outputs == std::vector<unsigned>{1});
  CHECK(custom->isProduct);
  CHECK(!policy.findCustomOp("", "Op"));
}

TEST_CASE("A damaged policy is read, or is refused with a line") {
  constexpr std::string_view letters = "[]{}\"'=.,#\\\n\r\t -+:_019eTx\xc3\xa9";
  TemporaryFolder folder;
  std::mt19937 random(0);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text(example);
    for (unsigned edits = 1 + random() % 4; edits > 0; --edits) {
      size_t place = random() % text.size(), removed = random() % 3;
      text.replace(place, removed, 1, letters[random() % letters.size()]);
    }
    CAPTURE(text);
    try {
      readPolicy(folder, text);
    } catch (const Error &error) {
      ++refused;
      REQUIRE(llvm::StringRef(error.what()).contains("p.toml: line "));
    }
  }
  CHECK(refused > 1500);
}

TEST_CASE("An error that is not finite is null in a report") {
  Report report;
  report.calibration = {.outputs = {{"y", INFINITY, 0.25}}};
  llvm::json::Value json = llvm::cantFail(llvm::json::parse(report.toJson()));
  llvm::json::Value expected = llvm::json::Object{
      {"name", "y"}, {"first_error", nullptr}, {"error", 0.25}};
  CHECK(json.getAsObject()
            ->getObject("calibration")
            ->getArray("outputs")
            ->front() == expected);
}
