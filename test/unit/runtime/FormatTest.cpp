//===- FormatTest.cpp - Program files, output files and text --------------===//

#include "runtime/format/FileDescriptor.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"
#include "runtime/format/Validation.h"
#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <functional>
#include <sys/resource.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
namespace fs = std::filesystem;

namespace {

/// The layout of docs/program-format.md, as offsets of 64-bit fields.
enum Field : unsigned char {
  Version = 8,
  DescriptionBytes = 16,
  DataBytes = 24,
  DescriptionChecksum = 32,
  HeaderChecksum = 56,
  HeaderEnd = 64
};

void setField(std::string &file, Field field, uint64_t value) {
  std::memcpy(&file[field], &value, sizeof value);
  uint64_t checksum = XXH3_64bits(file.data(), HeaderChecksum);
  std::memcpy(&file[HeaderChecksum], &checksum, sizeof checksum);
}

struct ProgramFileFixture {
  ProgramFileFixture() {
    writeProgram(sampleProgram(), path);
    good = readFile(path);
  }

  void overwrite(const std::string &contents) const {
    // Some file systems flush a file that is truncated and written again.
    fs::remove(path);
    std::ofstream(path, std::ios::binary) << contents;
  }

  std::string readError(const std::string &contents) const {
    overwrite(contents);
    return errorOf([&] { readProgram(path); });
  }

  TemporaryFolder folder;
  fs::path path = folder.path / "step é.demi";
  std::string good;
};

int64_t countFiles(const fs::path &folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

} // namespace

TEST_CASE_METHOD(ProgramFileFixture, "a program survives a file unchanged") {
  CHECK(isProgramFile(path));
  Program program = readProgram(path);
  CHECK((program.data == sampleProgram().data));
  CHECK(program.description.entries.at(1)->inputs.at(1)->name == "rows");
  writeProgram(program, path);
  CHECK((readFile(path) == good));
}

TEST_CASE_METHOD(ProgramFileFixture, "a file of version 1 keeps running") {
  // Written by demi 0.1.0; never regenerate it. It computes 3 x[0] + 4 x[1].
  constexpr std::string_view hex =
      "44454d490d0a1a00010000000000000080020000000000000800000000000000"
      "232b9969f56051a089cde2a779d89c7e00000000000000000e2a209d50648b25"
      "2000000000000000180020000000040000000000000000001000180008000c00"
      "1800000054020000b40100001400000000010000000000000001000000000000"
      "010000001400000000000e001400070008000c00000010000e00000000000003"
      "28010000d00000000400000001000000100000000c001400070008000c001000"
      "0c00000000000002a40000003c00000004000000010000000400000054ffffff"
      "0000000110000000800000000000000000000000020000000100000000000000"
      "0100000000000000020000003400000004000000d4feffff0000000210000000"
      "8000000000000000000000000200000001000000000000000200000000000000"
      "5cffffff00000102040000000200000001000000000000000200000000000000"
      "00000000080008000000070008000000000000010100000004000000acffffff"
      "40000000100000000c00180007000c00000008000c0000000000000110000000"
      "8000000000000000000000000200000001000000000000000100000000000000"
      "0100000079000000010000000c00000008000c00040008000800000038000000"
      "100000000c000c0006000000070008000c000000000001020400000002000000"
      "0100000000000000020000000000000000000000010000007800000002000000"
      "7000000004000000a4ffffff000000014c000000180000000400000000000000"
      "0c00180000000c00070008000c00000000000002100000008000000000000000"
      "0000000002000000010000000000000002000000000000000000000001000000"
      "770000000c001800080007000c0010000c000000000000051800000010000000"
      "00000000000000000400040004000000020000006c7200000300000063707500"
      "0000003f40408040";
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(
        std::stoi(std::string(hex.substr(i, 2)), nullptr, 16));
  overwrite(bytes);

  Runtime runtime(readProgram(path));
  CHECK(runtime.control(control::learningRate) == 0.5F);
  const EntryT *entry = runtime.findEntry(EntryKind::Predict, {{1, 2}});
  REQUIRE(entry);
  store({ElementType::BF16, {1, 2}, {10, 1}},
        runtime.bytes(*entry->inputs.at(0)));
  runtime.call(*entry);
  CHECK(runtime.scalarOutput(*entry, "y") == 34);
}

TEST_CASE_METHOD(ProgramFileFixture, "damage to any byte is noticed") {
  std::mt19937 random(1);
  for (size_t i = 0; i < good.size(); ++i) {
    CAPTURE(i);
    std::string flipped = good;
    flipped[i] = static_cast<char>(flipped[i] ^ 1 << random() % 8);
    CHECK_THAT(
        readError(flipped),
        StartsWith(path.string()) &&
            ContainsSubstring(i < Version ? "not a demi program" : "checksum"));
    CHECK_THAT(readError(good.substr(0, i)),
               ContainsSubstring(i == 0 ? "empty" : "truncated"));
  }
  CHECK_THAT(readError(good + "x"), ContainsSubstring("extra bytes"));
}

TEST_CASE_METHOD(ProgramFileFixture, "a header's claims are not trusted") {
  SECTION("version") {
    setField(good, Version, 4);
    CHECK_THAT(readError(good), ContainsSubstring("has format version 4") &&
                                    ContainsSubstring("newer demi"));
  }
  SECTION("sizes") {
    for (Field field : {DescriptionBytes, DataBytes}) {
      for (uint64_t size : {uint64_t{1} << 40, ~uint64_t{0}}) {
        std::string file = good;
        setField(file, field, size);
        CHECK_THAT(readError(file), ContainsSubstring("truncated"));
      }
    }
  }
}

TEST_CASE_METHOD(ProgramFileFixture, "another kind of file is named") {
  using namespace std::string_literals;
  CHECK_THAT(readError("version https://git-lfs.github.com/spec/v1\n"),
             ContainsSubstring("Git LFS"));
  CHECK_THAT(readError("<!DOCTYPE html>"), ContainsSubstring("HTML"));
  CHECK_THAT(readError("PK\x03\x04...."), ContainsSubstring("zip archive"));
  CHECK_THAT(readError("\x02\0\0\0\0\0\0\0{}"s),
             ContainsSubstring("safetensors"));
  CHECK_THAT(readError("\x08\x09\x12\x07pytorch"),
             ContainsSubstring("looks like an ONNX"));
  CHECK_FALSE(isProgramFile(path));

  CHECK_THAT(errorOf([&] { readProgram(folder.path); }),
             ContainsSubstring("folder"));
  fs::remove(path);
  CHECK_THAT(errorOf([&] { readProgram(path); }),
             ContainsSubstring("No such file"));
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  CHECK_THAT(errorOf([&] { readProgram(path); }),
             ContainsSubstring("plain file"));
}

TEST_CASE_METHOD(
    ProgramFileFixture,
    "a changed description with a good checksum is refused or runs") {
  std::mt19937 random(2);
  size_t size = good.size() - HeaderEnd - sampleProgram().data.size();
  int refused = 0, ran = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string file = good;
    for (int changes = 1 + i % 3; changes > 0; --changes) {
      size_t place = HeaderEnd + random() % size;
      file[place] = static_cast<char>(i % 2 ? random() : random() % 4);
    }
    setField(file, DescriptionChecksum, XXH3_64bits(&file[HeaderEnd], size));
    overwrite(file);
    std::string error = errorOf([&] {
      Runtime runtime(readProgram(path), {.threads = 1});
      for (const auto &entry : runtime.description().entries)
        runtime.call(*entry);
    });
    ++(error.empty() ? ran : refused);
  }
  CHECK(refused > 500);
  CHECK(ran > 50);
}

TEST_CASE_METHOD(ProgramFileFixture, "a misaligned shape is never read") {
  auto *buffer = GetDescription(&good[HeaderEnd])
                     ->entries()
                     ->Get(1)
                     ->inputs()
                     ->Get(0)
                     ->buffer();
  // The shape's first size, 2, then counts the elements that follow it.
  auto *field =
      reinterpret_cast<const flatbuffers::Table *>(buffer)->GetAddressOf(
          Buffer::VT_SHAPE);
  *reinterpret_cast<flatbuffers::uoffset_t *>(const_cast<uint8_t *>(field)) +=
      4;
  size_t size = good.size() - HeaderEnd - sampleProgram().data.size();
  setField(good, DescriptionChecksum, XXH3_64bits(&good[HeaderEnd], size));
  CHECK_THAT(readError(good), ContainsSubstring("malformed"));
}

TEST_CASE("validation names the part that is wrong") {
  Program program = sampleProgram();
  DescriptionT &description = program.description;
  auto variable = [&](size_t i) -> VariableT & {
    return *description.variables[i];
  };
  auto launch = [&](size_t i) -> LaunchT & {
    return *description.entries[1]->launches[i];
  };
  auto x = [&]() -> BufferT & {
    return *description.entries[1]->inputs[0]->buffer;
  };
  auto convolution = [&] { return launch(0).operation.AsConvolution(); };

  const std::pair<std::function<void()>, const char *> cases[] = {
      {[&] { description.state_bytes = ~uint64_t{0}; },
       "arena that is too large"},
      {[&] { description.code_bytes = 1000; }, "code outside the file"},
      {[&] { variable(2).data_offset = 200; }, "'w' has its values outside"},
      {[&] { variable(2).data_offset = -2; }, "'w' has its values outside"},
      {[&] { variable(2).buffer.reset(); }, "'w' lacks a buffer"},
      {[&] { variable(1).name = "lr"; }, "'lr' appears twice"},
      {[&] { variable(0).buffer->shape = {0}; }, "not a scalar"},
      {[&] { x().offset = description.scratch_bytes; },
       "'x' of entry 1 has a buffer outside"},
      {[&] { x().offset = ~uint64_t{63}; }, "outside its arena"},
      {[&] { x().offset = 4; }, "misaligned"},
      {[&] { x().shape = {-1}; }, "negative size"},
      {[&] { x().shape = {0, int64_t{1} << 32, int64_t{1} << 32}; },
       "too large"},
      {[&] { convolution()->groups = 0; }, "launch 0 of entry 1 has channels"},
      {[&] { convolution()->window.reset(); }, "invalid window"},
      {[&] { convolution()->window->strides = {0}; }, "invalid window"},
      {[&] { convolution()->window->pads_end = {1}; }, "do not fit its window"},
      {[&] { launch(0).inputs[0]->type = ElementType::F16; }, "types"},
      {[&] { launch(0).outputs[0]->offset = 0; }, "writes over"},
      {[&] { launch(1).outputs[1]->type = ElementType::F16; },
       "room for its choices"},
      {[&] { launch(2).operation.AsMatMul()->transpose_lhs = true; }, "shapes"},
      {[&] { launch(2).inputs.pop_back(); }, "number of buffers"},
      {[&] { launch(3).operation.AsScatterAdd()->axis = 3; },
       "axis out of range"},
      {[&] { launch(3).operation.AsScatterAdd()->axis = 1; }, "shapes"},
      {[&] { launch(3).operation.Reset(); }, "unknown operation"},
      {[&] { launch(3).operation.Set(kernel("k", 1)); }, "has no code"},
  };
  for (const auto &[damage, message] : cases) {
    program = sampleProgram();
    damage();
    CHECK_THAT(errorOf([&] { validate(program, "a.demi"); }),
               StartsWith("a.demi: the program is damaged") &&
                   ContainsSubstring(message));
  }
}

TEST_CASE("an output file appears whole or not at all") {
  TemporaryFolder folder;
  fs::path path = folder.path / std::string(255, 'n');
  OutputFile(path).write("old").commit();
  OutputFile(path).write("abandoned");
  CHECK(readFile(path) == "old");

  SECTION("a commit replaces it, and keeps its permissions") {
    fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
    OutputFile file(path);
    file.write("n").write("ew");
    CHECK(readFile(path) == "old");
    file.commit();
    CHECK(readFile(path) == "new");
    CHECK(fs::status(path).permissions() ==
          (fs::perms::owner_read | fs::perms::owner_write));
  }
  SECTION("a write that fails leaves it alone") {
    rlimit before = {};
    getrlimit(RLIMIT_FSIZE, &before);
    rlimit small = {.rlim_cur = 4, .rlim_max = before.rlim_max};
    auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    std::string error =
        errorOf([&] { OutputFile(path).write("too long").commit(); });
    setrlimit(RLIMIT_FSIZE, &before);
    std::signal(SIGXFSZ, handler);
    CHECK_THAT(error, StartsWith(path.string() + ": cannot write"));
    CHECK(readFile(path) == "old");
  }
  CHECK(countFiles(folder.path) == 1);
}

TEST_CASE("an output file follows a link, and names a bad destination") {
  TemporaryFolder folder;
  fs::create_symlink("target", folder.path / "link");
  OutputFile(folder.path / "link").write("text").commit();
  CHECK(fs::is_symlink(folder.path / "link"));
  CHECK(readFile(folder.path / "target") == "text");

  auto writeError = [](const fs::path &path) {
    return errorOf([&] { OutputFile(path).write("text").commit(); });
  };
  CHECK_THAT(writeError(folder.path / "no" / "file"),
             ContainsSubstring("/no' does not exist"));
  CHECK_THAT(writeError(folder.path), ContainsSubstring("it is a folder"));
  CHECK(countFiles(folder.path) == 2);
}

TEST_CASE("an output that is a pipe is written to, not replaced") {
  TemporaryFolder folder;
  fs::path path = folder.path / "pipe";
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  FileDescriptor reader(open(path.c_str(), O_RDONLY | O_NONBLOCK));
  OutputFile(path).write("text").commit();
  std::string received(4, ' ');
  CHECK(read(reader.get(), received.data(), received.size()) == 4);
  CHECK(received == "text");
  CHECK(fs::is_fifo(path));
}

TEST_CASE("names are made safe for terminals") {
  CHECK(demi::quoted("/层.0/é 🙂") == "'/层.0/é 🙂'");
  CHECK(escaped("a\x1b[2J\n\x7f") == R"(a\x1b[2J\x0a\x7f)");
  // A C1 control, a direction override, an overlong form and a cut character.
  CHECK(escaped("\xc2\x9b") == R"(\xc2\x9b)");
  CHECK(escaped(std::string{'\xe2', '\x80', '\xae'}) == R"(\xe2\x80\xae)");
  CHECK(escaped("\xc0\xaf") == R"(\xc0\xaf)");
  CHECK(escaped("\xe5\xb1") == R"(\xe5\xb1)");
}
