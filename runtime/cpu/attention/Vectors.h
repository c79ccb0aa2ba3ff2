//===- Vectors.h - Arithmetic at any vector length --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_VECTORS_H
#define DEMI_RUNTIME_CPU_ATTENTION_VECTORS_H

#include "runtime/cpu/Lanes.h"

#include <cstdint>
#include <cstring>
#include <utility>

/// Marks each function that uses these vectors, for `DEMI_AVX2`'s reason. A
/// source file that is for another processor defines it before any include.
#ifndef DEMI_VECTORS
#define DEMI_VECTORS DEMI_AVX2
#endif

namespace demi::cpu::attention {

/// A product keeps so many rows and vectors of sums in registers. Of AVX2's 16,
/// clang would spill one of 12 sums.
struct EightLanes {
  static constexpr int lanes = 8, registerRows = 4, registerVectors = 2;
  using Floats = float __attribute__((vector_size(32)));
  using Bits = uint32_t __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
};

struct SixteenLanes {
  static constexpr int lanes = 16, registerRows = 8, registerVectors = 3;
  using Floats = float __attribute__((vector_size(64)));
  using Bits = uint32_t __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Halves = uint16_t __attribute__((vector_size(32)));
};

/// `Isa` derives from one of the above, and is local to its source file, so the
/// linker cannot take one processor's code for another's.
template <typename Isa>
class Vectors {
public:
  static constexpr int lanes = Isa::lanes;
  using Floats = typename Isa::Floats;
  using Bits = typename Isa::Bits;
  using Ints = typename Isa::Ints;

  template <typename Vector = Floats>
  DEMI_VECTORS static Vector load(const float *address) {
    Vector vector;
    std::memcpy(&vector, address, sizeof vector);
    return vector;
  }
  template <typename Vector>
  DEMI_VECTORS static void store(Vector vector, float *address) {
    std::memcpy(address, &vector, sizeof vector);
  }

  DEMI_VECTORS static Floats splat(float number) { return number - Floats{}; }
  /// `first`, `first + 1` and so on.
  DEMI_VECTORS static Ints countFrom(int64_t first) {
    Ints indices = {};
    for (int lane = 0; lane < lanes; ++lane)
      indices[lane] = lane;
    return indices + static_cast<int32_t>(first);
  }

  /// `rhs` where either is NaN.
  template <typename Vector>
  DEMI_VECTORS static Vector maximum(Vector lhs, Vector rhs) {
    return lhs > rhs ? lhs : rhs;
  }

  template <int Distance = lanes / 2, typename Vector>
  DEMI_VECTORS static auto largest(Vector x) {
    if constexpr (Distance == 0)
      return x[0];
    else
      return largest<Distance / 2>(maximum(x, swap<Distance>(x, everyLane)));
  }
  template <int Distance = lanes / 2>
  DEMI_VECTORS static float sum(Floats x) {
    if constexpr (Distance == 0)
      return x[0];
    else
      return sum<Distance / 2>(x + swap<Distance>(x, everyLane));
  }

  /// For `x` up to 0, or NaN. It is exactly 0 from -88 down.
  DEMI_VECTORS static Floats exp(Floats x) {
    constexpr float log2e = 1.44269504F, ln2 = 0.693147181F;
    // A sum with this is whole, and its low bits are a biased exponent.
    constexpr float rounder = 0x1.8p23F + 127;
    x = maximum(splat(-88), x);
    Floats exponent = x * log2e + rounder;
    Floats rest = x - (exponent - rounder) * ln2;
    Floats series = rest * (1.0F / 720) + 1.0F / 120;
    series = series * rest + 1.0F / 24;
    series = series * rest + 1.0F / 6;
    series = series * rest + 0.5F;
    series = series * rest + 1.0F;
    series = series * rest + 1.0F;
    return series *
           reinterpret_cast<Floats>(reinterpret_cast<Bits>(exponent) << 23);
  }

private:
  static constexpr auto everyLane = std::make_index_sequence<lanes>();

  template <size_t Distance, typename Vector, size_t... Lane>
  DEMI_VECTORS static Vector swap(Vector x, std::index_sequence<Lane...>) {
    return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
  }
};

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_VECTORS_H
