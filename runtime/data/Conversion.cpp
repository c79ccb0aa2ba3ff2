//===- Conversion.cpp - Between arrays and a program's memory -------------===//
//
// Elements pass in small chunks through `int64_t` or `double`, so each type
// needs one loader and one storer, not a loop for every pair.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/Conversion.h"

#include "runtime/data/MappedFile.h"
#include "runtime/format/Buffer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

namespace demi {
namespace {

/// Any byte but 0 is true.
struct Boolean {
  template <typename T>
  explicit Boolean(T value) : byte(value != 0) {}
  operator int() const { return byte != 0; }
  uint8_t byte;
};

struct Half {
  explicit Half(double value)
      : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}
  /// `_Float16` would widen with a library call for each element.
  operator float() const {
    uint32_t magnitude = (bits & 0x7fffu) << 13;
    float value = (bits & 0x7c00) == 0x7c00
                      ? std::bit_cast<float>(magnitude | 0x7f800000)
                      : std::bit_cast<float>(magnitude) * 0x1p112f;
    return bits & 0x8000 ? -value : value;
  }
  uint16_t bits;
};

struct BFloat {
  explicit BFloat(double value) {
    auto single = static_cast<float>(value);
    auto wide = std::bit_cast<uint32_t>(single);
    // Rounding to odd keeps this first step from making a tie.
    if (single != value)
      wide = (wide - (std::abs(single) > std::abs(value))) | 1;
    bits =
        std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  uint16_t bits;
};

/// Calls `action` with a value of the C++ type that stands for `type`.
template <typename Action>
auto withType(ScalarType type, Action action) {
  switch (type) {
  case ScalarType::Bool:
    return action(Boolean(0));
  case ScalarType::I8:
    return action(int8_t());
  case ScalarType::I16:
    return action(int16_t());
  case ScalarType::I32:
    return action(int32_t());
  case ScalarType::I64:
    return action(int64_t());
  case ScalarType::U8:
    return action(uint8_t());
  case ScalarType::U16:
    return action(uint16_t());
  case ScalarType::U32:
    return action(uint32_t());
  case ScalarType::U64:
    return action(uint64_t());
  case ScalarType::F16:
    return action(Half(0));
  case ScalarType::BF16:
    return action(BFloat(0));
  case ScalarType::F32:
    return action(float());
  case ScalarType::F64:
    break;
  }
  return action(double());
}

ScalarType scalarTypeOf(format::ElementType type) {
  constexpr ScalarType types[] = {ScalarType::F32, ScalarType::F16,
                                  ScalarType::BF16, ScalarType::I64,
                                  ScalarType::Bool};
  return types[static_cast<size_t>(type)];
}

/// Evenly spaced elements, by their places in an array's storage.
struct Run {
  int64_t first, stride, count;
};

/// Calls `consume(values, run)` for each chunk of the run.
template <typename Wide, typename Consumer>
void forEachChunk(const Array &array, Run run, Consumer consume) {
  constexpr int64_t chunkSize = 512;
  Wide values[chunkSize];
  for (int64_t done = 0; done < run.count; done += chunkSize) {
    Run chunk{run.first + done * run.stride, run.stride,
              std::min(chunkSize, run.count - done)};
    withType(array.type, [&]<typename T>(T) {
      const std::byte *source = array.bytes.data() + chunk.first * sizeof(T);
      for (int64_t i = 0; i < chunk.count; ++i) {
        std::array<std::byte, sizeof(T)> raw;
        std::memcpy(raw.data(), source + i * chunk.stride * sizeof(T),
                    sizeof(T));
        if (array.isBigEndian)
          std::ranges::reverse(raw);
        values[i] = static_cast<Wide>(std::bit_cast<T>(raw));
      }
    });
    consume(std::span<const Wide>(values, chunk.count), chunk);
  }
}

/// For neighbours in this processor's byte order. It takes the same two steps
/// as a chunk does, but in one loop, which the compiler turns into vector code.
template <typename To, typename Wide>
void convertDensely(const Array &array, Run run, std::byte *destination) {
  withType(array.type, [&]<typename From>(From) {
    const std::byte *source = array.bytes.data() + run.first * sizeof(From);
    std::byte *target = destination;
    for (int64_t i = 0, count = run.count; i < count; ++i) {
      std::array<std::byte, sizeof(From)> raw;
      std::memcpy(raw.data(), source + i * sizeof(From), sizeof(From));
      auto element =
          static_cast<To>(static_cast<Wide>(std::bit_cast<From>(raw)));
      std::memcpy(target + i * sizeof(To), &element, sizeof(To));
    }
  });
}

/// Returns the end of what it stored.
std::byte *copyRun(const Array &array, Run run, ScalarType type,
                   std::byte *destination) {
  size_t bytes = infoOf(type).bytes;
  // Nearly all inputs have one of these types.
  if (run.stride == 1 && !array.isBigEndian &&
      (type == ScalarType::F32 || type == ScalarType::I64)) {
    (type == ScalarType::F32
         ? convertDensely<float, double>
         : convertDensely<int64_t, int64_t>)(array, run, destination);
    return destination + run.count * bytes;
  }
  auto store = [&](auto values, Run) {
    withType(type, [&]<typename T>(T) {
      std::byte *next = destination;
      for (auto value : values) {
        auto element = static_cast<T>(value);
        std::memcpy(next, &element, sizeof(T));
        next += sizeof(T);
      }
    });
    destination += values.size() * bytes;
  };
  if (isFloat(type))
    forEachChunk<double>(array, run, store);
  else
    forEachChunk<int64_t>(array, run, store);
  return destination;
}

/// Copies one run along the last axis for each index of the axes in between.
void copyColumnMajorRow(const Array &array, int64_t row, ScalarType type,
                        std::byte *destination) {
  int64_t length = array.shape.back(), runs = array.rowElements() / length;
  for (int64_t run = 0; run < runs; ++run) {
    int64_t place = 0, rest = run;
    for (size_t axis = array.shape.size() - 2; axis > 0; --axis) {
      place = place * array.shape[axis] + rest % array.shape[axis];
      rest /= array.shape[axis];
    }
    destination = copyRun(
        array, {row + place * array.rows(), runs * array.rows(), length}, type,
        destination);
  }
}

/// Refuses the array if `fits` rejects one of its values.
template <typename Wide, typename Predicate>
void scan(const Array &array, const std::string &expectation, Predicate fits) {
  auto check = [&](std::span<const Wide> values, Run chunk) {
    auto bad = std::ranges::find_if_not(values, fits);
    if (bad == values.end())
      return;
    int64_t place = chunk.first + (bad - values.begin());
    int64_t row = array.isColumnMajor ? place % array.rows()
                                      : place / array.rowElements();
    char text[32];
    char *end = std::to_chars(text, std::end(text), *bad).ptr;
    array.origin.refuse("holds " + std::string(text, end) + " in row " +
                        std::to_string(row) + ", " + expectation);
  };
  // The array may be larger than memory, so the scan leaves none of it there.
  constexpr int64_t blockSize = 1 << 20;
  size_t bytes = infoOf(array.type).bytes;
  int64_t count = elementCount(array.shape);
  for (int64_t first = 0; first < count; first += blockSize) {
    Run block{first, 1, std::min(blockSize, count - first)};
    forEachChunk<Wide>(array, block, check);
    if (array.isMapped && count > blockSize)
      MappedFile::evict(
          array.bytes.subspan(first * bytes, block.count * bytes));
  }
}

/// The least magnitude that rounds to infinity.
double overflowThreshold(ScalarType type) {
  return type == ScalarType::F16    ? 0x1.ffep15
         : type == ScalarType::BF16 ? 0x1.ffp127
                                    : 0x1.ffffffp127;
}

void checkFloats(const Array &array, ScalarType type) {
  if (array.type == type ||
      (type == ScalarType::F32 && array.type != ScalarType::F64))
    return;
  scan<double>(array,
               "which does not fit the input's type, " +
                   std::string(infoOf(type).numpyName),
               [limit = overflowThreshold(type)](double value) {
                 return std::abs(value) < limit || !std::isfinite(value);
               });
}

format::ValueRangeT rangeOf(ScalarType type) {
  format::ValueRangeT range;
  range.max = 1;
  withType(type, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      range.min = std::numeric_limits<T>::min();
      range.max = std::min<uint64_t>(std::numeric_limits<T>::max(), INT64_MAX);
    }
  });
  return range;
}

void checkIntegers(const Array &array, const format::ValueRangeT &range,
                   const std::string &expectation) {
  auto fits = [&](int64_t value) {
    return (value >= range.min && value <= range.max) ||
           (range.has_ignored && value == range.ignored);
  };
  if (isFloat(array.type))
    scan<double>(array, expectation, [&](double value) {
      return value >= -0x1p63 && value < 0x1p63 && value == std::trunc(value) &&
             fits(static_cast<int64_t>(value));
    });
  else if (array.type == ScalarType::U64)
    scan<uint64_t>(array, expectation, [&](uint64_t value) {
      return value <= INT64_MAX && fits(static_cast<int64_t>(value));
    });
  else if (format::ValueRangeT possible = rangeOf(array.type);
           possible.min < range.min || possible.max > range.max)
    scan<int64_t>(array, expectation, fits);
}

/// The usual case, which a session meets in every step, with no message made.
bool isPlainlyWithin(const Array &array, const format::ValueRangeT &range) {
  if (array.type != ScalarType::I64 || array.isBigEndian || array.isMapped)
    return false;
  bool fits = true;
  for (size_t i = 0; i < array.bytes.size(); i += sizeof(int64_t)) {
    int64_t value = 0;
    std::memcpy(&value, &array.bytes[i], sizeof value);
    fits &= (value >= range.min && value <= range.max) ||
            (range.has_ignored && value == range.ignored);
  }
  return fits;
}

void checkRange(const Array &array, const format::PortT &port,
                ScalarType type) {
  const format::ValueRangeT &range = *port.range;
  std::string expectation =
      std::string("which is out of range: ") +
      (port.name == labelsName ? "a label" : "an index") +
      (isFloat(type) ? " is a number from " : " is an integer from ") +
      std::to_string(range.min) + " to " + std::to_string(range.max);
  if (range.has_ignored)
    expectation += ", or " + std::to_string(range.ignored) + " to be ignored";
  if (!isFloat(type))
    return checkIntegers(array, range, expectation);
  scan<double>(array, expectation + "\nnote: --loss mse takes any number",
               [&](double value) {
                 return (value >= range.min && value <= range.max) ||
                        (range.has_ignored && value == range.ignored) ||
                        !std::isfinite(value);
               });
}

/// Inf and NaN have all the bits of their exponent set.
template <typename Bits>
bool noneHas(Bits exponent, std::span<const std::byte> elements) {
  Bits found = 0;
  for (size_t i = 0; i < elements.size() / sizeof(Bits); ++i) {
    Bits bits;
    std::memcpy(&bits, elements.data() + i * sizeof(Bits), sizeof(Bits));
    found |= (bits & exponent) == exponent;
  }
  return !found;
}

} // namespace

void checkValues(const Array &array, ScalarType type) {
  if (isFloat(type))
    checkFloats(array, type);
  else if (array.type != type)
    checkIntegers(array, rangeOf(type),
                  "which does not fit the input's type, " +
                      std::string(infoOf(type).numpyName));
}

void checkValues(const Array &array, const format::PortT &port) {
  ScalarType type = scalarTypeOf(port.buffer->type);
  if (port.range && !isPlainlyWithin(array, *port.range))
    checkRange(array, port, type);
  if (!isFloat(type))
    if (ScalarType declared = declaredTypeOf(port); !isFloat(declared))
      type = declared;
  checkValues(array, type);
}

ScalarType declaredTypeOf(const format::PortT &port) {
  const ScalarInfo *declared =
      findScalar(&ScalarInfo::numpyName, port.declared_type);
  return declared ? declared->type : scalarTypeOf(port.buffer->type);
}

void copyRows(const Array &array, std::span<const int64_t> rows,
              format::ElementType type, std::byte *destination) {
  ScalarType scalar = scalarTypeOf(type);
  int64_t count = array.rowElements();
  size_t rowBytes = count * elementBytes(type);
  bool isScattered = array.isColumnMajor && array.shape.size() > 1 && count > 0;
  bool isVerbatim = !isScattered && array.type == scalar &&
                    scalar != ScalarType::Bool && !array.isBigEndian;
  size_t storedRowBytes = count * infoOf(array.type).bytes;
  while (!rows.empty()) {
    // Shuffled rows are far apart, and the processor cannot foresee them.
    constexpr size_t rowsAhead = 8, lineBytes = 64, mostAhead = 4 * lineBytes;
    if (!isScattered && rows.size() > rowsAhead)
      for (size_t at = 0; at < std::min(storedRowBytes, mostAhead);
           at += lineBytes)
        __builtin_prefetch(array.bytes.data() +
                           rows[rowsAhead] * storedRowBytes + at);
    // Rows that follow each other are copied as one.
    int64_t row = rows.front(), run = 1;
    while (!isScattered && run < std::ssize(rows) && rows[run] == row + run)
      ++run;
    if (isVerbatim)
      std::copy_n(array.bytes.data() + row * rowBytes, run * rowBytes,
                  destination);
    else if (isScattered)
      copyColumnMajorRow(array, row, scalar, destination);
    else
      copyRun(array, {row * count, 1, run * count}, scalar, destination);
    destination += run * rowBytes;
    rows = rows.subspan(run);
  }
}

void copyArray(const Array &array, format::ElementType type,
               std::byte *destination) {
  size_t rowBytes = array.rowElements() * elementBytes(type);
  for (int64_t row = 0; rowBytes > 0 && row < array.rows(); ++row)
    copyRows(array, {&row, 1}, type, destination + row * rowBytes);
}

bool allFinite(std::span<const std::byte> elements, format::ElementType type) {
  switch (type) {
  case format::ElementType::F32:
    return noneHas<uint32_t>(0x7f800000, elements);
  case format::ElementType::F16:
    return noneHas<uint16_t>(0x7c00, elements);
  case format::ElementType::BF16:
    return noneHas<uint16_t>(0x7f80, elements);
  default:
    return true;
  }
}

Array arrayOver(std::string name, const format::BufferT &buffer,
                std::span<const std::byte> memory) {
  Array array;
  array.origin.name = std::move(name);
  array.type = scalarTypeOf(buffer.type);
  array.shape = buffer.shape;
  array.bytes = memory;
  return array;
}

Array convertedTo(ScalarType type, const Array &array) {
  return array.type == type ? array : packedAs(type, array);
}

Array packedAs(ScalarType type, const Array &array) {
  Array result = array;
  result.type = type;
  result.isBigEndian = result.isColumnMajor = result.isMapped = false;
  auto memory =
      std::make_shared<std::vector<std::byte>>(result.checkedByteCount());
  if (array.isColumnMajor && array.shape.size() > 1 && !memory->empty())
    for (int64_t row = 0; row < array.rows(); ++row)
      copyColumnMajorRow(array, row, type,
                         memory->data() +
                             row * (memory->size() / array.rows()));
  else if (array.type == type && type != ScalarType::Bool && !array.isBigEndian)
    std::copy_n(array.bytes.begin(), memory->size(), memory->begin());
  else
    copyRun(array, {0, 1, elementCount(array.shape)}, type, memory->data());
  result.bytes = *memory;
  result.owner = memory;
  return result;
}

} // namespace demi
