//===- Products.h - Matrix products of tiles --------------------*- C++ -*-===//
//
// These are not oneDNN's: a call of it allocates and takes microseconds, which
// is as long as the arithmetic of a whole tile.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_PRODUCTS_H
#define DEMI_RUNTIME_CPU_ATTENTION_PRODUCTS_H

#include "runtime/cpu/attention/Task.h"
#include "runtime/cpu/attention/Vectors.h"

namespace demi::cpu::attention {

/// Multiplies in FP32, unless `Isa` has these two, to work on pairs of BF16:
///
///   Halves round(Floats);
///   Floats addDots(Floats sums, Bits pairs, Bits otherPairs);
///
/// An operand's terms must then be paired first, by `pairAlong` or `pairDown`.
template <typename Isa>
class Products {
  using V = Vectors<Isa>;
  using Floats = typename Isa::Floats;
  using Bits = typename Isa::Bits;
  static constexpr int lanes = Isa::lanes;
  static constexpr bool hasPairs = requires { &Isa::addDots; };

public:
  /// How many terms of a sum an operand's element holds.
  static constexpr int termsPerElement = hasPairs ? 2 : 1;
  static constexpr int rowMultiple = Isa::registerRows;

  /// A left operand whose terms run along the rows of `tile`, which is kept.
  DEMI_VECTORS static Tile pairAlong(Tile tile, int64_t rows, int64_t columns,
                                     float *spare) {
    if constexpr (hasPairs) {
      Tile pairs = {spare, tile.stride / 2};
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t i = 0; i < columns; i += lanes)
          V::store(Isa::round(V::load(tile[row] + i)), pairs[row] + i / 2);
      return pairs;
    }
    return tile;
  }

  /// Turns `tile` into an operand whose terms run down its columns.
  DEMI_VECTORS static void pairDown(Tile tile, int64_t rows, int64_t columns) {
    if constexpr (hasPairs)
      for (int64_t row = 0; row < rows; row += 2)
        for (int64_t i = 0; i < columns; i += lanes)
          V::store(interleave(Isa::round(V::load(tile[row] + i)),
                              Isa::round(V::load(tile[row + 1] + i)),
                              std::make_index_sequence<2 * lanes>()),
                   tile[row / 2] + i);
  }

  /// Of the result, and of each of its sums. `rows` is a multiple of
  /// `rowMultiple`, and `columns` of the lanes.
  struct Sizes {
    int64_t rows, columns, terms;
  };

  /// `result = lhs rhs`
  DEMI_VECTORS static void multiply(Tile lhs, Tile rhs, Tile result,
                                    Sizes sizes) {
    run</*AddsTransposed=*/false>(lhs, rhs, result, sizes);
  }
  /// `result += lhs' rhs`
  DEMI_VECTORS static void addTransposed(Tile lhs, Tile rhs, Tile result,
                                         Sizes sizes) {
    run</*AddsTransposed=*/true>(lhs, rhs, result, sizes);
  }

private:
  template <typename Halves, size_t... Lane>
  DEMI_VECTORS static auto interleave(Halves even, Halves odd,
                                      std::index_sequence<Lane...>) {
    return __builtin_shufflevector(even, odd, (Lane / 2 + Lane % 2 * lanes)...);
  }

  DEMI_VECTORS static Floats addProducts(Floats sums, Bits lhs, Bits rhs) {
    if constexpr (hasPairs)
      return Isa::addDots(sums, lhs, rhs);
    else
      return sums +
             reinterpret_cast<Floats>(lhs) * reinterpret_cast<Floats>(rhs);
  }

  template <bool AddsTransposed>
  DEMI_VECTORS static void run(Tile lhs, Tile rhs, Tile result, Sizes sizes) {
    int64_t depth = divideUp(sizes.terms, termsPerElement);
    for (int64_t column = 0; column < sizes.columns;) {
      // A lone vector has too few sums in flight, so four are cut in half.
      int64_t left = (sizes.columns - column) / lanes;
      constexpr int64_t most = Isa::registerVectors;
      int64_t vectors = left == 4 ? 2 : left < most ? left : most;
      (vectors == most ? runPanel<AddsTransposed, most>
       : vectors == 2  ? runPanel<AddsTransposed, 2>
                       : runPanel<AddsTransposed, 1>)(lhs, rhs.from(0, column),
                                                     result.from(0, column),
                                                     sizes.rows, depth);
      column += vectors * lanes;
    }
  }

  /// The first `Count` vectors of each row, whose sums stay in registers.
  template <bool AddsTransposed, int Count>
  DEMI_VECTORS static void runPanel(Tile lhs, Tile rhs, Tile result,
                                    int64_t rows, int64_t depth) {
    for (int64_t top = 0; top < rows; top += rowMultiple) {
      Floats sums[rowMultiple][Count];
#pragma GCC unroll 8
      for (int row = 0; row < rowMultiple; ++row)
#pragma GCC unroll 3
        for (int i = 0; i < Count; ++i)
          sums[row][i] = AddsTransposed ? V::load(result[top + row] + i * lanes)
                                        : Floats{};
      for (int64_t term = 0; term < depth; ++term) {
#pragma GCC unroll 8
        for (int row = 0; row < rowMultiple; ++row) {
          uint32_t factor;
          std::memcpy(&factor,
                      AddsTransposed ? lhs[term] + top + row
                                     : lhs[top + row] + term,
                      sizeof factor);
#pragma GCC unroll 3
          for (int i = 0; i < Count; ++i)
            sums[row][i] =
                addProducts(sums[row][i], Bits{} + factor,
                            V::template load<Bits>(rhs[term] + i * lanes));
        }
      }
#pragma GCC unroll 8
      for (int row = 0; row < rowMultiple; ++row)
#pragma GCC unroll 3
        for (int i = 0; i < Count; ++i)
          V::store(sums[row][i], result[top + row] + i * lanes);
    }
  }
};

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_PRODUCTS_H
