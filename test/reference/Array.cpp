//===- Array.cpp - The values of the reference interpreter ----------------===//

#include "test/reference/Array.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

using namespace mlir;

namespace demi::reference {

Array::Array(Index shape, Number fill)
    : shape(shape), values(std::reduce(shape.begin(), shape.end(), int64_t{1},
                                       std::multiplies<>()),
                           fill) {}

Array::Array(ElementsAttr literal) {
  SmallVector<char> storage;
  *this = decode(literal.getShapedType(), ir::getBytes(literal, storage));
}

int64_t Array::offsetOf(Index index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis])
      throw std::out_of_range("an index is outside its array");
    offset = offset * shape[axis] + index[axis];
  }
  return offset;
}

void forEachIndex(Index shape, function_ref<void(Index)> visit) {
  ir::Shape index(shape.size(), 0);
  while (true) {
    visit(index);
    size_t axis = shape.size();
    for (; axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis)
      index[axis - 1] = 0;
    if (axis == 0)
      return;
  }
}

Array tabulate(Index shape, function_ref<Number(Index)> element) {
  Array result(shape);
  forEachIndex(shape, [&](Index index) { result.at(index) = element(index); });
  return result;
}

namespace {
/// Normal numbers have `digits` bits and lie in [2^(2 - limit), 2^limit).
struct FloatFormat {
  explicit FloatFormat(Type type)
      : digits(type.isF32() ? 24 : (type.isF16() ? 11 : 8)),
        limit(type.isF16() ? 16 : 128) {}
  int digits, limit;
};
} // namespace

Number spacingAt(Type elementType, Number x) {
  FloatFormat format(elementType);
  int exponent = std::clamp(std::ilogb(x), 2 - format.limit, format.limit);
  return std::ldexp(1.0, exponent + 1 - format.digits);
}

Number roundTo(Type elementType, Number x) {
  if (!isa<FloatType>(elementType) || !std::isfinite(x))
    return x;
  Number spacing = spacingAt(elementType, x);
  Number rounded = std::rint(x / spacing) * spacing;
  bool overflows =
      std::abs(rounded) >= std::ldexp(1.0, FloatFormat(elementType).limit);
  return overflows ? x * INFINITY : rounded;
}

static size_t widthOf(Type type) {
  return llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

Array decode(ShapedType type, ArrayRef<char> bytes) {
  Array array(type.getShape());
  size_t width = widthOf(type.getElementType());
  if (bytes.size() != array.size() * width)
    throw std::length_error("a tensor has the wrong number of bytes");
  auto floatType = dyn_cast<FloatType>(type.getElementType());
  for (auto [i, value] : llvm::enumerate(array.values)) {
    int64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    value = bits;
    if (floatType)
      value = APFloat(floatType.getFloatSemantics(), APInt(8 * width, bits))
                  .convertToDouble();
  }
  return array;
}

static int64_t bitsOf(Type elementType, Number value) {
  auto floatType = dyn_cast<FloatType>(elementType);
  if (!floatType)
    return static_cast<int64_t>(value);
  APFloat number(static_cast<double>(value));
  bool isInexact;
  number.convert(floatType.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                 &isInexact);
  return number.bitcastToAPInt().getSExtValue();
}

std::vector<char> encode(Type elementType, const Array &array) {
  size_t width = widthOf(elementType);
  std::vector<char> bytes(array.size() * width);
  for (auto [i, value] : llvm::enumerate(array.values)) {
    int64_t bits = bitsOf(elementType, value);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

} // namespace demi::reference
