//===- Lanes.h - Vectors of FP32, stored in any float type ------*- C++ -*-===//
//
// For the back end's own loops. Memory bounds them, so AVX2 serves on every
// processor.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_LANES_H
#define DEMI_RUNTIME_CPU_LANES_H

#include "runtime/format/Buffer.h"

#include <array>
#include <cstring>
#include <immintrin.h>

/// Marks each function that uses vectors. A compiler flag would also reach the
/// inline functions shared with code that runs before the processor is checked.
#define DEMI_AVX2 [[gnu::target("avx2,f16c,fma")]]

namespace demi::cpu {

inline constexpr int64_t laneCount = 8;

/// Loads and stores elements of one type. Stores round to nearest even, and
/// keep inf, NaN and subnormals.
template <format::ElementType Type>
class Lanes {
  static constexpr size_t size = elementBytes(Type);

public:
  /// Elements `index` to `index + count - 1`; `count` is at most `laneCount`.
  DEMI_AVX2 static __m256 load(const void *base, int64_t index, int64_t count) {
    const std::byte *address =
        static_cast<const std::byte *>(base) + index * size;
    if (count == laneCount) [[likely]]
      return loadAll(address);
    std::array<std::byte, laneCount * size> part = {};
    std::memcpy(part.data(), address, count * size);
    return loadAll(part.data());
  }

  DEMI_AVX2 static void store(__m256 values, void *base, int64_t index,
                              int64_t count) {
    std::byte *address = static_cast<std::byte *>(base) + index * size;
    if (count == laneCount) [[likely]]
      return storeAll(values, address);
    std::array<std::byte, laneCount * size> part = {};
    storeAll(values, part.data());
    std::memcpy(address, part.data(), count * size);
  }

private:
  DEMI_AVX2 static __m256 loadAll(const void *address) {
    if constexpr (Type == format::ElementType::F32)
      return _mm256_loadu_ps(static_cast<const float *>(address));
    __m128i halves = _mm_loadu_si128(static_cast<const __m128i *>(address));
    if constexpr (Type == format::ElementType::F16)
      return _mm256_cvtph_ps(halves);
    return _mm256_castsi256_ps(
        _mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  }

  DEMI_AVX2 static void storeAll(__m256 values, void *address) {
    if constexpr (Type == format::ElementType::F32)
      _mm256_storeu_ps(static_cast<float *>(address), values);
    else
      _mm_storeu_si128(static_cast<__m128i *>(address),
                       Type == format::ElementType::F16
                           ? _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)
                           : roundToBF16(values));
  }

  DEMI_AVX2 static __m128i roundToBF16(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i isOdd =
        _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i bias = _mm256_add_epi32(isOdd, _mm256_set1_epi32(0x7fff));
    __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
    // Rounding a NaN's payload could carry it to inf, or to zero.
    __m256 isNaN = _mm256_cmp_ps(values, values, _CMP_UNORD_Q);
    rounded = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7fc0),
                                 _mm256_castps_si256(isNaN));
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded),
                            _mm256_extracti128_si256(rounded, 1));
  }
};

/// Row `i` of the result holds element `i` of each row.
DEMI_AVX2 inline void transposeLanes(__m256 (&rows)[laneCount]) {
  __m256 pairs[laneCount], quads[laneCount];
  for (int i = 0; i < laneCount; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  for (int i = 0; i < laneCount; i += 2) {
    int first = i / 4 * 4 + i / 2 % 2;
    quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
  }
  for (int i = 0; i < laneCount / 2; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_LANES_H
