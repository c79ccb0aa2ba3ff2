//===- Rows.cpp - A head's rows, into tiles and back ----------------------===//

#include "runtime/cpu/attention/Rows.h"

#include "runtime/cpu/Lanes.h"

#include <algorithm>
#include <bit>

using enum demi::format::ElementType;

namespace demi::cpu::attention {

/// A later task wants it, and the processor cannot foresee that among so many
/// short rows. Past a buffer's end, a prefetch does nothing.
template <format::ElementType Type>
static void prefetchNextHead(const Rows &rows, int64_t row) {
  constexpr int64_t cacheLine = 64, bytes = elementBytes(Type);
  const std::byte *next = rows.from(row, /*head=*/1).data;
  for (int64_t offset = 0; offset < rows.width * bytes; offset += cacheLine)
    _mm_prefetch(next + offset, _MM_HINT_T1);
}

template <format::ElementType Type>
DEMI_AVX2 static float widenAs(Rows rows, int64_t count, Tile tile) {
  // As integers, magnitudes keep their order, and NaN comes last.
  __m256i largest = _mm256_setzero_si256();
  const __m256i magnitude = _mm256_set1_epi32(INT32_MAX);
  for (int64_t row = 0; row < count; ++row) {
    prefetchNextHead<Type>(rows, row);
    for (int64_t i = 0; i < rows.width; i += laneCount) {
      __m256 values = Lanes<Type>::load(rows.data, row * rows.stride + i,
                                        std::min(laneCount, rows.width - i));
      _mm256_storeu_ps(tile[row] + i, values);
      largest = _mm256_max_epi32(
          largest, _mm256_and_si256(_mm256_castps_si256(values), magnitude));
    }
  }
  std::array<int32_t, laneCount> lanes;
  std::memcpy(lanes.data(), &largest, sizeof lanes);
  return std::bit_cast<float>(std::ranges::max(lanes));
}

float widen(const Rows &rows, int64_t count, Tile tile, int64_t height) {
  std::fill(tile[rows.width < tile.stride ? 0 : count], tile[height], 0.0F);
  return (rows.type == F32   ? widenAs<F32>
          : rows.type == F16 ? widenAs<F16>
                             : widenAs<BF16>)(rows, count, tile);
}

template <format::ElementType Type>
DEMI_AVX2 static void narrowAs(Tile tile, Rows rows, int64_t count) {
  for (int64_t row = 0; row < count; ++row)
    for (int64_t i = 0; i < rows.width; i += laneCount)
      Lanes<Type>::store(_mm256_loadu_ps(tile[row] + i), rows.data,
                         row * rows.stride + i,
                         std::min(laneCount, rows.width - i));
}

void narrow(Tile tile, const Rows &rows, int64_t count) {
  (rows.type == F32   ? narrowAs<F32>
   : rows.type == F16 ? narrowAs<F16>
                      : narrowAs<BF16>)(tile, rows, count);
}

/// Turns 8 rows of 4 into 4 rows of 8.
DEMI_AVX2 static void transposeBlock(Tile from, Tile to) {
  __m256 rows[4];
  for (int i = 0; i < 4; ++i)
    rows[i] = _mm256_loadu2_m128(from[i + 4], from[i]);
  __m256 left01 = _mm256_unpacklo_ps(rows[0], rows[1]);
  __m256 left23 = _mm256_unpacklo_ps(rows[2], rows[3]);
  __m256 right01 = _mm256_unpackhi_ps(rows[0], rows[1]);
  __m256 right23 = _mm256_unpackhi_ps(rows[2], rows[3]);
  constexpr int low = _MM_SHUFFLE(1, 0, 1, 0), high = _MM_SHUFFLE(3, 2, 3, 2);
  _mm256_storeu_ps(to[0], _mm256_shuffle_ps(left01, left23, low));
  _mm256_storeu_ps(to[1], _mm256_shuffle_ps(left01, left23, high));
  _mm256_storeu_ps(to[2], _mm256_shuffle_ps(right01, right23, low));
  _mm256_storeu_ps(to[3], _mm256_shuffle_ps(right01, right23, high));
}

DEMI_AVX2 static void transposeBlocks(Tile from, int64_t rows, int64_t columns,
                                      Tile to) {
  for (int64_t row = 0; row < rows; row += 8)
    for (int64_t column = 0; column < columns; column += 4)
      transposeBlock(from.from(row, column), to.from(column, row));
}

void transpose(Tile from, int64_t rows, int64_t columns, Tile to) {
  transposeBlocks(from, rows, columns, to);
}

} // namespace demi::cpu::attention
