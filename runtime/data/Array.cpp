//===- Array.cpp - An array as a data file holds it -----------------------===//

#include "runtime/data/Array.h"

#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>

namespace demi {

static constexpr ScalarInfo scalars[] = {
    {ScalarType::Bool, 1, "bool", "b1", "BOOL"},
    {ScalarType::I8, 1, "int8", "i1", "I8"},
    {ScalarType::I16, 2, "int16", "i2", "I16"},
    {ScalarType::I32, 4, "int32", "i4", "I32"},
    {ScalarType::I64, 8, "int64", "i8", "I64"},
    {ScalarType::U8, 1, "uint8", "u1", "U8"},
    {ScalarType::U16, 2, "uint16", "u2", "U16"},
    {ScalarType::U32, 4, "uint32", "u4", "U32"},
    {ScalarType::U64, 8, "uint64", "u8", "U64"},
    {ScalarType::F16, 2, "float16", "f2", "F16"},
    {ScalarType::BF16, 2, "bfloat16", "", "BF16"},
    {ScalarType::F32, 4, "float32", "f4", "F32"},
    {ScalarType::F64, 8, "float64", "f8", "F64"},
};

const ScalarInfo &infoOf(ScalarType type) {
  return scalars[static_cast<size_t>(type)];
}

const ScalarInfo *findScalar(std::string_view ScalarInfo::*column,
                             std::string_view spelling) {
  const ScalarInfo *found = std::ranges::find(scalars, spelling, column);
  return spelling.empty() || found == std::end(scalars) ? nullptr : found;
}

void ArrayOrigin::refuse(const std::string &complaint) const {
  throw Error((file.empty() ? "" : escaped(file) + ": ") + "array " +
              quoted(name) + " " + complaint);
}

int64_t Array::rowElements() const {
  return shape.empty() ? 1 : elementCount(std::span(shape).subspan(1));
}

size_t Array::checkedByteCount() const {
  if (shape.size() > maxRank)
    origin.refuse("has more than " + std::to_string(maxRank) + " axes");
  // An empty axis must not hide an overflow among the others.
  int64_t bound = sizeof(double);
  for (int64_t size : shape)
    if (size < 0 ||
        __builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound))
      origin.refuse("has the impossible shape " + formatShape(shape));
  return elementCount(shape) * infoOf(type).bytes;
}

void Array::checkSize() const {
  if (size_t wanted = checkedByteCount(); bytes.size() != wanted)
    origin.refuse("has " + std::to_string(bytes.size()) + " bytes, but " +
                  std::string(infoOf(type).numpyName) + formatShape(shape) +
                  " takes " + std::to_string(wanted));
}

} // namespace demi
