//===- LoadingTest.cpp - Initial values survive being given back ----------===//

#include "test/unit/runtime/Programs.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

using namespace demi;
using namespace demi::format;
using namespace demi::test;

TEST_CASE("variables get their values, even where those overlap in the file") {
  std::mt19937 random(1);
  ProgramBuilder builder;
  builder.beginEntry(EntryKind::Run);
  // The first is copied in several pieces, and none ends with a page.
  for (int64_t size : {1'100'001, 5003, 5003, 7001, 3})
    builder.variable(
        std::to_string(builder.program.description.variables.size()),
        Role::Frozen, randomTensor(ElementType::F32, {size}, random));
  auto &variables = builder.program.description.variables;
  variables[1]->data_offset = variables[3]->data_offset + 400;
  variables[2]->data_offset = variables[3]->data_offset;

  std::vector<std::byte> data = builder.program.data;
  Runtime runtime(std::move(builder.program), {.threads = 1});
  for (const auto &variable : runtime.description().variables)
    CHECK(std::ranges::equal(
        runtime.bytes(*variable),
        std::span(data).subspan(variable->data_offset,
                                byteCount(*variable->buffer))));
}
