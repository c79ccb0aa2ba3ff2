//===- Product.h - A matrix product as cuBLASLt describes it ----*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_BLAS_PRODUCT_H
#define DEMI_TEST_STANDIN_BLAS_PRODUCT_H

#include "test/standin/StandIn.h"

namespace demi::standin {

/// A batch of column-major matrices, in their stored shape.
struct Matrix {
  bool operator==(const Matrix &) const = default;

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * batchStride + column * leadingDimension + row;
  }
  /// From the first element to the last.
  Range range(const void *address) const {
    return {address,
            (offset(batches - 1, rows - 1, columns - 1) + 1) * sizeOf(type)};
  }

  cudaDataType type;
  int64_t rows, columns, leadingDimension, batches, batchStride;
};

/// D = alpha op(A) op(B) + beta C + bias, where C is laid out as D is.
struct Product {
  bool operator==(const Product &) const = default;

  int64_t depth() const { return transposesA ? a.rows : a.columns; }

  /// Throws unless the types and shapes fit together.
  void check() const;

  struct Operands {
    float alpha, beta;
    /// `c` is empty if `beta` is 0, and `bias` if there is none.
    Range a, b, c, d, bias;
  };
  /// Accumulates in FP32.
  void compute(const Operands &operands) const;

  Matrix a, b, d;
  bool transposesA, transposesB, hasBias;
};

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_BLAS_PRODUCT_H
