//===- Rows.h - A head's rows, into tiles and back --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_ROWS_H
#define DEMI_RUNTIME_CPU_ATTENTION_ROWS_H

#include "runtime/format/Buffer.h"

namespace demi::cpu::attention {

/// The positions of one head, where a launch's buffer has them.
struct Rows {
  format::ElementType type = {};
  std::byte *data = nullptr;
  int64_t width = 0;
  /// In elements.
  int64_t stride = 0;

  /// Those of a later head, from a later position on.
  Rows from(int64_t position, int64_t head = 0) const {
    int64_t offset = position * stride + head * width;
    return {type, data + offset * elementBytes(type), width, stride};
  }
};

/// A matrix in the work space. An element is one FP32 number, or two BF16 ones.
struct Tile {
  float *data = nullptr;
  int64_t stride = 0;

  float *operator[](int64_t row) const { return data + row * stride; }
  Tile from(int64_t row, int64_t column = 0) const {
    return {(*this)[row] + column, stride};
  }
};

/// Fills `height` whole rows of the tile: with `count` of `rows`, and zeros.
/// Returns the largest magnitude, or NaN if there is one.
float widen(const Rows &rows, int64_t count, Tile tile, int64_t height);
void narrow(Tile tile, const Rows &rows, int64_t count);

/// Both sizes are those of `from`, and multiples of 8.
void transpose(Tile from, int64_t rows, int64_t columns, Tile to);

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_ROWS_H
