//===- Product.cpp - A matrix product as cuBLASLt describes it ------------===//

#include "test/standin/blas/Product.h"

using namespace demi::standin;

static void checkMatrix(char name, const Matrix &matrix, int64_t batches) {
  require(matrix.rows > 0 && matrix.columns > 0, "{} is empty", name);
  require(matrix.leadingDimension >= matrix.rows,
          "the leading dimension of {} is {}, but it has {} rows", name,
          matrix.leadingDimension, matrix.rows);
  require(matrix.batches == batches && batches > 0,
          "{} has {} batches, and D has {}", name, matrix.batches, batches);
  require(matrix.batchStride >= 0, "the batch stride of {} is negative", name);
}

void Product::check() const {
  checkMatrix('A', a, d.batches);
  checkMatrix('B', b, d.batches);
  checkMatrix('D', d, d.batches);
  require(d.batches == 1 ||
              d.batchStride > d.offset(0, d.rows - 1, d.columns - 1),
          "the batches of D overlap");
  require(a.type == b.type, "A and B differ in type");
  require(d.type == a.type || d.type == CUDA_R_32F,
          "D is neither FP32 nor of the operands' type");
  require(a.type != CUDA_R_16BF || computeCapability() >= 80,
          "BF16 needs sm_80");
  int64_t m = transposesA ? a.columns : a.rows;
  int64_t k = transposesB ? b.columns : b.rows;
  int64_t n = transposesB ? b.rows : b.columns;
  require(m == d.rows && n == d.columns && k == depth(),
          "op(A) is {} x {} and op(B) is {} x {}, but D is {} x {}", m, depth(),
          k, n, d.rows, d.columns);
}

void Product::compute(const Operands &operands) const {
  std::vector<float> as = loadFloats(operands.a, a.type),
                     bs = loadFloats(operands.b, b.type),
                     cs = loadFloats(operands.c, d.type),
                     bias = loadFloats(operands.bias, d.type);
  int64_t m = d.rows, k = depth();
  std::vector<float> panel(m * k), sums;
  for (int64_t batch = 0; batch < d.batches; ++batch) {
    // With op(A) packed, the inner loop is contiguous and has no reduction.
    for (int64_t l = 0; l < k; ++l)
      for (int64_t i = 0; i < m; ++i)
        panel[l * m + i] =
            as[transposesA ? a.offset(batch, l, i) : a.offset(batch, i, l)];
    for (int64_t j = 0; j < d.columns; ++j) {
      sums.assign(m, 0);
      for (int64_t l = 0; l < k; ++l) {
        float factor =
            bs[transposesB ? b.offset(batch, j, l) : b.offset(batch, l, j)];
        for (int64_t i = 0; i < m; ++i)
          sums[i] += panel[l * m + i] * factor;
      }
      int64_t column = d.offset(batch, 0, j);
      for (int64_t i = 0; i < m; ++i)
        sums[i] = operands.alpha * sums[i] +
                  (cs.empty() ? 0 : operands.beta * cs[column + i]) +
                  (bias.empty() ? 0 : bias[i]);
      storeFloats(operands.d.address + column * sizeOf(d.type), d.type,
                  sums.data(), m);
    }
  }
}
