//===- DataTest.cpp - Data files and conversions --------------------------===//

#include "runtime/data/Conversion.h"
#include "runtime/data/DataFile.h"
#include "runtime/data/Npy.h"
#include "runtime/data/Npz.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/CheckpointFile.h"
#include "test/unit/runtime/Programs.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <fstream>
#include <numeric>

using namespace demi;
using namespace demi::test;
using format::ElementType;

template <typename T>
static Array arrayOf(const std::string &name, ScalarType type, Shape shape,
                     std::vector<T> values) {
  auto memory = std::make_shared<std::vector<T>>(std::move(values));
  return {.origin = {"file", name},
          .type = type,
          .shape = std::move(shape),
          .bytes = std::as_bytes(std::span(*memory)),
          .owner = memory};
}

template <typename T>
static std::vector<T> read(const Array &array, ElementType type) {
  std::vector<T> values(elementCount(array.shape));
  copyArray(array, type, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

static format::PortT portOf(ElementType type, const std::string &declared) {
  format::PortT port;
  port.buffer = std::make_unique<format::BufferT>();
  port.buffer->type = type;
  port.declared_type = declared;
  return port;
}

TEST_CASE("Every float16 widens to its own value") {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<float> wide = read<float>(
      arrayOf("x", ScalarType::F16, {256, 256}, bits), ElementType::F32);
  int wrong = 0;
  for (uint16_t pattern : bits) {
    auto expected = static_cast<float>(std::bit_cast<_Float16>(pattern));
    wrong += std::isnan(expected) ? !std::isnan(wide[pattern])
                                  : std::bit_cast<uint32_t>(wide[pattern]) !=
                                        std::bit_cast<uint32_t>(expected);
  }
  CHECK(wrong == 0);
}

TEST_CASE("Floats narrow to the nearest value") {
  ElementType type = GENERATE(ElementType::F16, ElementType::BF16);
  std::mt19937 random(1);
  Tensor exact{type, {3000}};
  for (double &value : exact.values)
    value = std::normal_distribution<float>(0, 100)(random);
  auto narrow = read<uint16_t>(
      arrayOf("x", ScalarType::F64, {2, 1500}, exact.values), type);
  CHECK(difference({type, {3000}, load(type, std::as_bytes(std::span(narrow)))},
                   exact) == "");
}

TEST_CASE("A float64 is rounded to bfloat16 once") {
  // Each is next to a tie, which it would become as a float32.
  std::vector<double> values = {std::nextafter(0x1.01p0, 2),
                                std::nextafter(-0x1.03p0, 0),
                                std::nextafter(0x1.ffp127, 0)};
  CHECK(read<uint16_t>(arrayOf("x", ScalarType::F64, {3}, values),
                       ElementType::BF16) ==
        std::vector<uint16_t>{0x3f81, 0xbf81, 0x7f7f});
}

TEST_CASE("Fortran order and either byte order read as C order does") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    Shape shape(random() % 6);
    for (int64_t &size : shape)
      size = 1 + random() % 4;
    bool isBigEndian = random() % 2;
    // Each element holds its own place in C order.
    std::vector<uint32_t> stored(elementCount(shape));
    for (size_t place = 0; place < stored.size(); ++place) {
      size_t rest = place;
      for (int64_t size : shape)
        stored[place] =
            stored[place] * size + std::exchange(rest, rest / size) % size;
      if (isBigEndian)
        stored[place] = __builtin_bswap32(stored[place]);
    }
    Array array = arrayOf("x", ScalarType::I32, shape, stored);
    array.isColumnMajor = true;
    array.isBigEndian = isBigEndian;
    std::vector<int64_t> expected(stored.size());
    std::iota(expected.begin(), expected.end(), 0);
    REQUIRE(read<int64_t>(array, ElementType::I64) == expected);
  }
}

TEST_CASE("A value is refused exactly when it does not fit") {
  auto verdict = [](ScalarType type, auto value, const format::PortT &port) {
    std::vector<decltype(value)> values = {0, 0, 0, 0, value, 0};
    return errorOf(
        [&] { checkValues(arrayOf("x", type, {3, 2}, values), port); });
  };
  format::PortT f32 = portOf(ElementType::F32, "float32");
  CHECK(verdict(ScalarType::F64, 0x1.fffffefffffffp127, f32) == "");
  CHECK(verdict(ScalarType::F64, 0x1.ffffffp127, f32) != "");
  CHECK(verdict(ScalarType::F64, -HUGE_VAL, f32) == "");
  CHECK(verdict(ScalarType::F64, std::nan(""), f32) == "");

  format::PortT i32 = portOf(ElementType::I64, "int32");
  CHECK(verdict(ScalarType::I64, int64_t{INT32_MIN}, i32) == "");
  CHECK(verdict(ScalarType::U32, uint32_t{1} << 31, i32) ==
        "file: array 'x' holds 2147483648 in row 2, which does not fit the "
        "input's type, int32");
  CHECK(verdict(ScalarType::F32, 7.f, i32) == "");
  CHECK(verdict(ScalarType::F32, 7.5f, i32) != "");
  CHECK(verdict(ScalarType::F32, NAN, i32) != "");

  format::PortT i64 = portOf(ElementType::I64, "int64");
  CHECK(verdict(ScalarType::U64, uint64_t{INT64_MAX}, i64) == "");
  CHECK(verdict(ScalarType::U64, uint64_t{1} << 63, i64) != "");
  CHECK(verdict(ScalarType::F64, 0x1p63, i64) != "");
  CHECK(verdict(ScalarType::U8, uint8_t{2},
                portOf(ElementType::Bool, "bool")) != "");

  f32.range = std::make_unique<format::ValueRangeT>();
  f32.range->max = 1;
  CHECK(verdict(ScalarType::F32, 0.5f, f32) == "");
  CHECK(verdict(ScalarType::F32, NAN, f32) == "");
  CHECK(verdict(ScalarType::F32, -0.5f, f32) != "");
  CHECK(verdict(ScalarType::U8, uint8_t{2}, f32) != "");
}

TEST_CASE("A damaged file is refused, or read within its bounds") {
  TemporaryFolder folder;
  std::vector<Array> arrays = {
      arrayOf("x", ScalarType::F32, {3, 2},
              std::vector<float>{1, 2, 3, 4, 5, 6}),
      arrayOf("labels", ScalarType::I16, {3}, std::vector<int16_t>{7, 8, 9})};
  std::string name = GENERATE("x.npy", "x.npz", "x.safetensors");
  std::filesystem::path path = folder.path / name;
  if (name == "x.npy")
    std::ofstream(path) << formatNpyHeader(arrays[0])
                        << asText(arrays[0].bytes);
  else
    (name == "x.npz" ? writeNpz : writeSafetensors)(arrays, path);

  std::vector<std::string> names = {"x"};
  if (name != "x.npy")
    names.push_back("labels");
  std::vector<float> values;
  auto attempt = [&](const std::string &contents) {
    std::ofstream(path) << contents;
    return errorOf([&] {
      DataFile data(path);
      for (const Array *array : data.require(names))
        REQUIRE(array->bytes.size() == array->checkedByteCount());
      values = read<float>(*data.require({"x"}).front(), ElementType::F32);
    });
  };
  const std::string whole = readFile(path);
  const std::vector<float> expected = {1, 2, 3, 4, 5, 6};
  REQUIRE(attempt(whole) == "");
  REQUIRE(values == expected);

  for (size_t size = 0; size < whole.size(); ++size)
    REQUIRE(attempt(whole.substr(0, size)).starts_with(path.string()));
  std::mt19937 random(3);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] =
        trial % 2 ? static_cast<char>(random()) : "019-,:[{'\""[random() % 10];
    // Only the zip format has a checksum.
    if (attempt(damaged).empty() && name == "x.npz")
      REQUIRE(values == expected);
  }
}

TEST_CASE("A checkpoint offers its weights, and nothing else") {
  using format::Role;
  Checkpoint checkpoint;
  checkpoint.tensors = {{"w", Role::Moment, ElementType::F32, {1}},
                        {"w", Role::Parameter, ElementType::F32, {1}},
                        {"lr", Role::Control, ElementType::F32, {}},
                        {"mean", Role::Statistic, ElementType::F32, {1}}};
  TemporaryFolder folder;
  OutputFile file(folder.path / "checkpoint");
  float value = 0;
  writeCheckpoint(
      checkpoint, [&](auto &) { return std::as_bytes(std::span(&++value, 1)); },
      file);
  file.commit();
  DataFile data(folder.path / "checkpoint");
  CHECK(data.namesOtherThan({}) == std::vector<std::string>{"mean", "w"});
  CHECK(read<float>(*data.require({"w"}).front(), ElementType::F32) ==
        std::vector<float>{2});
}

TEST_CASE("Stored arrays are mapped, not copied") {
  TemporaryFolder folder;
  std::vector<float> values(100'000);
  std::iota(values.begin(), values.end(), 0);
  Array arrays[] = {arrayOf("a", ScalarType::U8, {1}, std::vector<uint8_t>{1}),
                    arrayOf("b", ScalarType::F32, {100'000}, values)};
  writeNpz(arrays, folder.path / "data.npz");
  DataFile data(folder.path / "data.npz");
  for (const Array *array : data.require({"b", "a"}))
    CHECK(array->isMapped);
  CHECK(read<float>(*data.require({"b"}).front(), ElementType::F32) == values);
}
