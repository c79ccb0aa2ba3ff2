//===- CheckpointTest.cpp - The format of checkpoints ---------------------===//

#include "runtime/format/CheckpointFile.h"
#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>

using namespace demi;
using namespace demi::test;
using format::ElementType;
using format::Role;

static std::span<const std::byte> bytesOf(const std::string &text) {
  return std::as_bytes(std::span(text));
}

static const std::string values = "0123456789abcdefghijklmnopqrstuv";

static Checkpoint sampleCheckpoint() {
  return {.steps = 1234,
          .fingerprint = "abc",
          .settings = {{"--loss", "output:\xff"}},
          .widened = {"a\"b\n", "\xc3\xa9", "\xc3"},
          .tensors = {{"w\x80",
                       Role::Parameter,
                       ElementType::F32,
                       {2, 3},
                       bytesOf(values).first(24)},
                      {"none", Role::Moment, ElementType::F32, {0, 7}},
                      {"count",
                       Role::Control,
                       ElementType::I64,
                       {},
                       bytesOf(values).last(8)}}};
}

static std::string written(const Checkpoint &checkpoint) {
  TemporaryFolder folder;
  OutputFile file(folder.path / "file");
  writeCheckpoint(
      checkpoint, [](const Checkpoint::Tensor &tensor) { return tensor.bytes; },
      file);
  file.commit();
  return readFile(folder.path / "file");
}

/// With the checksum of what it holds now.
static std::string resealed(std::string file) {
  uint64_t sum = hashBytes(bytesOf(file).first(file.size() - sizeof sum));
  std::memcpy(&file[file.size() - sizeof sum], &sum, sizeof sum);
  return file;
}

static std::string refusalOf(const std::string &file) {
  return errorOf([&] { readCheckpoint(bytesOf(file), "x"); });
}

TEST_CASE("A checkpoint is read as it was written, whatever its names") {
  Checkpoint original = sampleCheckpoint();
  std::string file = written(original);
  Checkpoint read = readCheckpoint(bytesOf(file), "x");
  CHECK(read.steps == original.steps);
  CHECK(read.settings == original.settings);
  CHECK(read.widened == original.widened);
  CHECK(read.tensors.at(0).name == original.tensors[0].name);
  CHECK(written(read) == file);
}

TEST_CASE("Any flipped bit and any other length is damage") {
  std::string file = written(sampleCheckpoint());
  for (size_t place = 0; place < file.size(); ++place) {
    std::string flipped = file;
    flipped[place] ^= 1 << place % 8;
    for (const std::string &bad :
         {flipped, file.substr(0, place), file + std::string(place + 1, 'x')})
      REQUIRE_THROWS_AS(readCheckpoint(bytesOf(bad), "x"), DamagedCheckpoint);
  }
}

TEST_CASE("A later version of checkpoints is not damage") {
  std::string file = written(sampleCheckpoint());
  file[8] = 2;
  CHECK(refusalOf(resealed(file))
            .starts_with("x: the checkpoint has format version 2"));
}

TEST_CASE("A checkpoint's description must agree with its data") {
  auto [from, to] =
      GENERATE(table<std::string, std::string>({{"[2,3]", "[2,4]"},
                                                {"[2,3]", "[2,2]"},
                                                {"[2,3]", "[6.0]"},
                                                {"1234", "-123"},
                                                {"\"steps\"", "\"stops\""},
                                                {"\"I64\"", "\"I32\""},
                                                {"[195]", "[300]"},
                                                {"\"abc\"", "{   }"}}));
  std::string file = written(sampleCheckpoint());
  file.replace(file.find(from), from.size(), to);
  CHECK(refusalOf(resealed(file)).ends_with("its description is malformed"));
}
