//===- Contents.cpp - What a tensor of floats holds -----------------------===//

#include "runtime/train/Contents.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace demi {

/// Magnitudes are ordered as their bits are, so integers do all the work, in a
/// loop with no branch that compilers vectorize.
template <typename Bits, int FractionBits>
static Contents scan(std::span<const std::byte> elements) {
  constexpr Bits all = std::numeric_limits<Bits>::max();
  constexpr Bits infinity = all >> FractionBits << FractionBits;
  Bits above = 0, below = 0, least = all, top = 0, plus = 0, minus = 0;
  for (size_t i = 0; i < elements.size() / sizeof(Bits); ++i) {
    Bits bits = 0;
    std::memcpy(&bits, elements.data() + i * sizeof bits, sizeof bits);
    Bits magnitude = bits & all, negative = bits < 0 ? -1 : 0;
    Bits finite = magnitude < infinity ? magnitude : 0;
    Bits infinite = magnitude == infinity ? -1 : 0;
    above = std::max<Bits>(above, finite & ~negative);
    below = std::max<Bits>(below, finite & negative);
    least = std::min<Bits>(least, (finite - 1) & all);
    top = std::max(top, magnitude);
    plus |= infinite & ~negative;
    minus |= infinite & negative;
  }

  auto decode = [](Bits magnitude) {
    constexpr int bias = (infinity >> FractionBits) / 2;
    constexpr Bits one = Bits{1} << FractionBits;
    int exponent = magnitude >> FractionBits;
    return std::ldexp(magnitude % one + (exponent > 0 ? one : 0),
                      std::max(exponent, 1) - bias - FractionBits);
  };
  return {.largestAbove = decode(above),
          .largestBelow = decode(below),
          .smallest = least == all ? 0 : decode(least + 1),
          .hasNaN = top > infinity,
          .hasPlusInfinity = plus != 0,
          .hasMinusInfinity = minus != 0};
}

Contents Contents::of(std::span<const std::byte> elements,
                      format::ElementType type) {
  switch (type) {
  case format::ElementType::F32:
    return scan<int32_t, 23>(elements);
  case format::ElementType::F16:
    return scan<int16_t, 10>(elements);
  case format::ElementType::BF16:
    return scan<int16_t, 7>(elements);
  default:
    return {};
  }
}

} // namespace demi
