//===- Work.cpp - How much a launch has to do -----------------------------===//

#include "runtime/core/Work.h"

#include "runtime/format/Buffer.h"

using namespace demi::format;

namespace demi {

static double countFlops(const AttentionT &op, const LaunchT &launch) {
  bool isForward = op.direction == Direction::Forward;
  const BufferT &y = isForward ? *launch.outputs[0] : *launch.inputs.back();
  int64_t keys = launch.inputs[op.packed ? 0 : 1]->shape[1];
  // The gradient computes the scores again, and has four products of its own.
  int products = isForward ? 2 : 5;
  return (op.causal ? 1.0 : 2.0) * products * keys * elementCount(y.shape);
}

double countFlops(const LaunchT &launch) {
  if (const AttentionT *op = launch.operation.AsAttention())
    return countFlops(*op, launch);
  if (const MatMulT *op = launch.operation.AsMatMul()) {
    int64_t depth = launch.inputs[0]->shape.rbegin()[op->transpose_lhs ? 1 : 0];
    return 2.0 * depth * elementCount(launch.outputs[0]->shape);
  }
  const ConvolutionT *op = launch.operation.AsConvolution();
  if (!op)
    return 0;
  const BufferT *w = launch.inputs[1].get(), *y = launch.outputs[0].get();
  if (op->direction == Direction::InputGradient)
    y = launch.inputs[0].get();
  else if (op->direction == Direction::WeightGradient)
    std::swap(w, y);
  return 2.0 * elementCount(y->shape) *
         elementCount(std::span(w->shape).subspan(1));
}

double countBytes(const LaunchT &launch) {
  double bytes = 0;
  for (const auto *buffers : {&launch.inputs, &launch.outputs})
    for (const auto &buffer : *buffers)
      bytes += byteCount(*buffer);
  return bytes;
}

} // namespace demi
