//===- RankFormatTest.cpp - The forms that serve several ranks ------------===//

#include "runtime/format/Ranks.h"
#include "runtime/format/Validation.h"
#include "test/unit/runtime/Programs.h"
#include "test/unit/runtime/ShardedProgram.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using enum ElementType;

namespace {

// The variables and entries of `shardedProgram`.
enum { Sum, Weight, Moment, ShardOf2, ShardOf3 };
enum { Batch, OtherBatch, UpdateOf2, UpdateOf3 };

} // namespace

TEST_CASE("each rank's part lies in its own place within the whole") {
  for (int size : {2, 3}) {
    for (int rank = 0; rank < size; ++rank) {
      Program program = shardedProgram();
      REQUIRE_NOTHROW(validate(program, "p"));
      bindToRank(program.description, rank, size);
      REQUIRE_NOTHROW(validate(program, "p", /*isBound=*/true));
      const LaunchT &scatter = *program.description.entries.back()->launches[0];
      const BufferT &whole = *scatter.inputs[0], &part = *scatter.outputs[0];
      CHECK(byteCount(part) * size == byteCount(whole));
      CHECK(part.offset == whole.offset + rank * byteCount(part));
    }
  }
}

TEST_CASE("a program that would go wrong on some rank is refused") {
  Program program = shardedProgram();
  DescriptionT &description = program.description;
  auto variable = [&](int i) -> auto & { return *description.variables[i]; };
  auto entry = [&](int i) -> auto & { return *description.entries[i]; };
  auto launch = [&](int i, int j) -> auto & { return *entry(i).launches[j]; };
  auto expect = [&](const char *cause) {
    CHECK_THAT(errorOf([&] { validate(program, "p"); }),
               ContainsSubstring(cause));
    program = shardedProgram();
  };

  for (int64_t start : {int64_t{-1}, int64_t{7}, INT64_MAX}) {
    variable(Moment).start = start;
    expect("lies outside its shards");
  }
  variable(ShardOf3).name = "other";
  expect("lacks its shards");
  variable(ShardOf2).buffer->type = F16;
  expect("has shards of another type");
  variable(Moment).role = Role::Statistic;
  expect("cannot be sharded");
  variable(Weight).ranks = 2;
  expect("is for a number of ranks");
  variable(Sum).buffer->per_rank = true;
  expect("moves with the rank");

  entry(UpdateOf2).ranks = -2;
  expect("impossible number of ranks");
  entry(Batch).ranks = 2;
  expect("must serve any number of ranks");
  entry(Batch).kind = EntryKind::Exchange;
  expect("no file holds");
  entry(Batch).kind = EntryKind::Train;
  expect("where one process would meet it");
  entry(OtherBatch).launches.clear();
  expect("has other collectives");
  entry(UpdateOf2).outputs[0]->buffer->per_rank = true;
  expect("has a port that moves");

  launch(Batch, 0).outputs[0]->shape = {48};
  launch(OtherBatch, 0).outputs[0]->shape = {48};
  expect("does not fit its whole");
  launch(Batch, 0).inputs[0]->shape = launch(Batch, 0).outputs[0]->shape = {64};
  expect("its ranks cannot share");
  description.scratch_bytes = description.state_bytes;
  launch(Batch, 0).inputs[0]->arena = Arena::Scratch;
  expect("exchanges what is not state");
  launch(UpdateOf3, 0).outputs[0]->offset = variable(ShardOf3).buffer->offset;
  expect("outside its arena");
  launch(UpdateOf2, 0).inputs[0]->shape = {40};
  launch(UpdateOf2, 0).outputs[0]->shape = {40};
  expect("misaligned");
  launch(UpdateOf2, 1).inputs[0]->per_rank = false;
  expect("does not fit its whole");
  launch(UpdateOf2, 1).outputs[0]->type = BF16;
  expect("types that do not fit");
  launch(UpdateOf2, 1).operation.AsCollective()->kind =
      CollectiveKind::ReduceScatter;
  expect("that its entry cannot have");
  launch(UpdateOf2, 2).inputs[0]->shape = {2};
  expect("of another size");
}
