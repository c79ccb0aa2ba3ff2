//===- Work.cpp - How much a launch has to do -----------------------------===//

#include "runtime/core/Work.h"

#include "runtime/format/Buffer.h"

#include <algorithm>

using namespace demi::format;

namespace demi {
namespace {

/// The buffers of a convolution or of its gradient, as the forward one has
/// them.
struct ConvolutionShapes {
  ConvolutionShapes(const ConvolutionT &op, const LaunchT &launch)
      : x(launch.inputs[0]->shape), w(launch.inputs[1]->shape),
        y(launch.outputs[0]->shape) {
    if (op.direction == Direction::InputGradient)
      std::swap(x, y);
    else if (op.direction == Direction::WeightGradient)
      std::swap(w, y);
  }

  std::span<const int64_t> x, w, y;
};

} // namespace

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
  auto [x, w, y] = ConvolutionShapes(*op, launch);
  return 2.0 * elementCount(y) * elementCount(w.subspan(1));
}

double countPaddingFlops(const LaunchT &launch) {
  const ConvolutionT *op = launch.operation.AsConvolution();
  double flops = countFlops(launch), needed = flops;
  if (!op || flops == 0)
    return 0;
  auto [x, w, y] = ConvolutionShapes(*op, launch);
  const WindowT &window = *op->window;
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    int64_t taps = w[axis + (op->channels_last_weight ? 1 : 2)];
    int64_t stride = window.strides[axis], outputs = y[axis + 1];
    // How many windows have their tap before this position.
    auto countBefore = [&](int64_t position, int64_t tap) {
      int64_t room =
          position + window.pads_begin[axis] - tap * window.dilations[axis];
      return std::clamp<int64_t>((room + stride - 1) / stride, 0, outputs);
    };
    double inside = 0;
    for (int64_t tap = 0; tap < taps; ++tap)
      inside += countBefore(x[axis + 1], tap) - countBefore(0, tap);
    needed = needed / taps / outputs * inside;
  }
  return flops - needed;
}

double countBytes(const LaunchT &launch) {
  double read = 0, written = 0;
  for (const auto &buffer : launch.inputs)
    read += byteCount(*buffer);
  for (const auto &buffer : launch.outputs)
    written += byteCount(*buffer);
  if (const KernelT *kernel = launch.operation.AsKernel())
    read -= std::min<double>(kernel->unread_bytes, read);
  if (launch.operation.AsLookup())
    read = std::min<double>(read, byteCount(*launch.inputs.back()) +
                                      elementCount(launch.outputs[0]->shape) *
                                          elementBytes(launch.inputs[0]->type));
  return read + written;
}

} // namespace demi
