//===- MatMul.cpp - Matrix products ---------------------------------------===//

#include "runtime/cpu/Product.h"
#include "runtime/format/Buffer.h"

using namespace demi::format;

namespace demi::cpu {

/// The buffer as `[batch, rows, columns]`.
static Operand matrices(int argument, const BufferT &buffer,
                        bool isTransposed) {
  std::span<const int64_t> shape = buffer.shape;
  size_t batchRank = shape.size() - 2;
  dnnl::memory::dims dims = {elementCount(shape.first(batchRank)),
                             shape[batchRank], shape.back()};
  Operand operand = {argument, dims, denseStrides(dims)};
  if (isTransposed) {
    std::swap(operand.dims[1], operand.dims[2]);
    std::swap(operand.strides[1], operand.strides[2]);
  }
  return operand;
}

std::unique_ptr<Operator> createMatMul(const MatMulT &op,
                                       const LaunchT &launch) {
  return createProduct(
      launch,
      {matrices(DNNL_ARG_SRC, *launch.inputs[0], op.transpose_lhs),
       matrices(DNNL_ARG_WEIGHTS, *launch.inputs[1], op.transpose_rhs),
       matrices(DNNL_ARG_DST, *launch.outputs[0], false)},
      [](const auto &engine, const auto &layouts, const auto &attributes) {
        const auto &[lhs, rhs, result] = layouts;
        return dnnl::matmul::primitive_desc(engine, lhs, rhs, result,
                                            attributes, /*allow_empty=*/true);
      });
}

} // namespace demi::cpu
