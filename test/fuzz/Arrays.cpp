//===- Arrays.cpp - What the fuzzers of data files share ------------------===//

#include "test/fuzz/Arrays.h"

#include "runtime/data/Conversion.h"
#include "runtime/data/DataFile.h"
#include "runtime/data/MappedFile.h"
#include "runtime/data/Npy.h"
#include "test/fuzz/Harness.h"
#include "test/unit/runtime/Programs.h"

#include <cmath>

using namespace demi;
using namespace demi::fuzz;
using format::ElementType;

std::vector<Array> fuzz::sampleArrays() {
  static constexpr double values[] = {1, 0, 1, 2, 127, 3, 0, 1};
  const std::vector<int64_t> shapes[] = {{2, 2, 2}, {3}, {}, {2, 3}, {0, 2}};
  std::vector<Array> arrays;
  for (int i = 0; i <= static_cast<int>(ScalarType::F64); ++i) {
    Array array;
    array.origin.name = "x" + std::to_string(i);
    array.type = ScalarType::F64;
    array.shape = shapes[i % 3 == 0 ? 0 : i % std::size(shapes)];
    array.bytes = std::as_bytes(std::span(values));
    arrays.push_back(packedAs(static_cast<ScalarType>(i), array));
  }
  return arrays;
}

std::vector<std::string> fuzz::sampleNpyFiles() {
  std::vector<std::string> files;
  for (Array &array : sampleArrays()) {
    if (infoOf(array.type).npyCode.empty())
      continue;
    for (bool isForeign : {false, true}) {
      array.isColumnMajor = array.isBigEndian = isForeign;
      files.push_back(formatNpyHeader(array).append(asText(array.bytes)));
    }
  }
  return files;
}

static std::vector<double> valuesOf(const Array &array) {
  Array wide = packedAs(ScalarType::F64, array);
  std::vector<double> values(elementCount(array.shape));
  std::ranges::copy(wide.bytes,
                    std::as_writable_bytes(std::span(values)).begin());
  return values;
}

/// What passes the check must arrive whole, but for the rounding of floats.
static void feed(const Array &array, const std::vector<double> &values,
                 const format::PortT &port) {
  if (!test::errorOf([&] { checkValues(array, port); }).empty())
    return;
  format::BufferT buffer = *port.buffer;
  buffer.shape = array.shape;
  std::vector<std::byte> memory(byteCount(buffer));
  copyArray(array, buffer.type, memory.data());
  Array fed = arrayOver("", buffer, memory);
  std::vector<double> arrived = valuesOf(fed);
  for (size_t i = 0; i < values.size(); ++i) {
    double expected =
        isFloat(fed.type) ? test::roundTo(buffer.type, values[i]) : values[i];
    require(arrived[i] == expected ||
                (std::isnan(arrived[i]) && std::isnan(expected)),
            "each value arrives, rounded to nearest");
    require(std::isfinite(arrived[i]) == std::isfinite(values[i]),
            "a finite value stays finite");
  }
}

static std::vector<format::PortT> makePorts() {
  std::vector<format::PortT> ports;
  for (auto [type, declared] : {std::pair(ElementType::F32, "float32"),
                                {ElementType::F16, "float16"},
                                {ElementType::BF16, "bfloat16"},
                                {ElementType::Bool, "bool"},
                                {ElementType::I64, "int8"},
                                {ElementType::I64, "int64"}}) {
    format::PortT &port = ports.emplace_back();
    port.buffer = std::make_unique<format::BufferT>();
    port.buffer->type = type;
    port.declared_type = declared;
  }
  format::PortT labels = ports.back();
  labels.range = std::make_unique<format::ValueRangeT>(
      format::ValueRangeT{{}, 0, 9, true, -100});
  ports.push_back(labels);
  return ports;
}

void fuzz::useData(const std::filesystem::path &path) {
  // More would only slow the search, and a compressed array can be huge.
  constexpr int64_t maxElements = 2048;
  static const std::vector<format::PortT> ports = makePorts();
  DataFile data(path);
  for (const Array *array : data.require(data.namesOtherThan({}))) {
    require(array->bytes.size() == array->checkedByteCount(),
            "an array has the bytes that its shape calls for");
    if (elementCount(array->shape) > maxElements)
      continue;
    std::vector<double> values = valuesOf(*array);
    for (const format::PortT &port : ports)
      feed(*array, values, port);
  }
}
