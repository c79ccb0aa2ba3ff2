//===- BatchLastConvolution.cpp - Convolutions of many small images -------===//
//
// oneDNN's kernels run along the last spatial axis, and skip the padding of the
// others. Deep in a network that axis is too short to keep them busy, and up to
// a third of the taps are padding. So there a long axis that has no window,
// such as the batch, is made the last one. That moves only the activations,
// which are smaller than the weights.
//
//===----------------------------------------------------------------------===//

#include "runtime/cpu/Convolution.h"
#include "runtime/cpu/Sequence.h"
#include "runtime/format/Buffer.h"

#include <algorithm>
#include <utility>

using namespace demi::format;
using dnnl::memory;

namespace demi::cpu {

static memory::format_tag channelsLast(const memory::dims &dims) {
  return dims.size() == 4 ? memory::format_tag::nhwc
                          : memory::format_tag::ndhwc;
}

static void addAxisOfOneTap(WindowT &window) {
  window.strides.push_back(1);
  window.dilations.push_back(1);
  window.pads_begin.push_back(0);
  window.pads_end.push_back(0);
}

/// Forward, or the input's gradient.
static std::unique_ptr<Operator> createAlongBatch(ConvolutionT op,
                                                  std::vector<Operand> operands,
                                                  PackedWeights *packed) {
  for (Operand &operand : operands) {
    if (operand.argument == DNNL_ARG_WEIGHTS) {
      operand.dims.push_back(1);
      operand.strides.push_back(1);
      continue;
    }
    operand.strides.push_back(operand.strides.front());
    operand.strides.front() *= operand.dims.front();
    operand.dims.push_back(std::exchange(operand.dims.front(), 1));
    operand.layout = channelsLast(operand.dims);
  }
  addAxisOfOneTap(*op.window);
  return createDirectConvolution(op, operands, packed);
}

static std::span<const int64_t> spatialAxes(const Operand &operand) {
  return std::span(operand.dims).subspan(2);
}

/// Dense activations `[1, spatial..., last, channels]`.
static Operand lineUp(int argument, ElementType type,
                      std::span<const int64_t> spatial, int64_t last,
                      int64_t channels) {
  memory::dims dims = {1, channels};
  dims.insert(dims.end(), spatial.begin(), spatial.end());
  dims.push_back(last);
  memory::desc layout(dims, memory::data_type::f32, channelsLast(dims));
  return {{type, dims, layout.get_strides()}, argument};
}

/// The convolution in which dy slides over x, and stops at each tap of the
/// weights. Nothing if dy is longer than x, or never reaches the end of it.
static std::optional<ConvolutionT> slideGradient(ConvolutionT op,
                                                 const Operand &x,
                                                 const Operand &dy,
                                                 const Operand &dw) {
  op.direction = Direction::Forward;
  WindowT &window = *op.window;
  std::swap(window.strides, window.dilations);
  for (size_t i = 0; i < window.strides.size(); ++i) {
    int64_t reach = (dy.dims[i + 2] - 1) * window.dilations[i] + 1;
    int64_t begin = window.pads_begin[i], &end = window.pads_end[i];
    end = reach + dw.dims[i + 2] - 1 - begin - x.dims[i + 2];
    if (reach > x.dims[i + 2] || end < 0 || std::max(begin, end) >= reach)
      return std::nullopt;
  }
  addAxisOfOneTap(window);
  return op;
}

/// A forward convolution too: it sums over the samples as if they were
/// channels, and runs along the channels of x. Its result is `[taps, C, O]`,
/// so it takes a few of O at a time, and transposes them while they are cached.
static std::unique_ptr<Operator> createWeightGradient(const ConvolutionT &op,
                                                      const Operand &x,
                                                      const Operand &dy,
                                                      const Operand &dw) {
  int64_t batch = x.dims[0], inputs = x.dims[1], outputs = dy.dims[1];
  std::optional<ConvolutionT> sliding = slideGradient(op, x, dy, dw);
  // BF16 is summed in pairs.
  if (!sliding || batch % 2 != 0)
    return nullptr;

  auto sequence = std::make_unique<Sequence>();
  Operand source =
      lineUp(DNNL_ARG_SRC, isEmulated(x.type) ? ElementType::F32 : x.type,
             spatialAxes(x), inputs, batch);
  Sequence::Place lined =
      sequence->addTemporary(elementCount(x.dims) * elementBytes(source.type));
  std::vector<int64_t> starts;
  for (int64_t sample = 0; sample < batch; ++sample)
    starts.push_back(sample * x.strides[0]);
  sequence->append(
      createTransposition(x.type, source.type, starts, x.strides[0]),
      {{0}, lined});

  constexpr int64_t outputUnit = 64, cachedElements = 1 << 18;
  int64_t taps = elementCount(spatialAxes(dw)), filterSize = inputs * taps;
  int64_t units = cachedElements / (filterSize * outputUnit);
  int64_t step = std::min(outputs, std::max<int64_t>(units, 1) * outputUnit);
  Sequence::Place sums =
      sequence->addTemporary(step * filterSize * sizeof(float));

  Operand kernel = {dy, DNNL_ARG_WEIGHTS, memory::format_tag::any};
  std::swap(kernel.dims[0], kernel.dims[1]);
  std::swap(kernel.strides[0], kernel.strides[1]);
  kernel.dims.push_back(1);
  kernel.strides.push_back(1);
  std::shared_ptr<Operator> convolution, transposition;
  for (int64_t first = 0; first < outputs; first += step) {
    if (first == 0 || first + step > outputs) {
      int64_t count = kernel.dims[0] = std::min(step, outputs - first);
      Operand result = lineUp(DNNL_ARG_DST, ElementType::F32, spatialAxes(dw),
                              inputs, count);
      convolution =
          createDirectConvolution(*sliding, {source, kernel, result}, nullptr);
      starts.clear();
      for (int64_t i = 0; i < filterSize; ++i)
        starts.push_back((i % taps * inputs + i / taps) * count);
      transposition =
          createTransposition(ElementType::F32, dw.type, starts, count);
    }
    size_t offset = first;
    sequence->append(convolution,
                     {lined, {1, offset * elementBytes(dy.type)}, sums});
    sequence->append(transposition,
                     {sums, {2, offset * filterSize * elementBytes(dw.type)}});
  }
  return sequence;
}

static bool isSuited(const ConvolutionT &op, const Operand &x, const Operand &w,
                     const Operand &y) {
  constexpr int64_t shortSide = 8, leastBatch = 8, leastChannels = 32;
  const WindowT &window = *op.window;
  // oneDNN has room for three spatial axes.
  if (op.groups != 1 || window.strides.size() > 2 || x.dims[0] < leastBatch ||
      std::min(x.dims[1], y.dims[1]) < leastChannels)
    return false;
  std::span kernel = spatialAxes(w);
  for (size_t i = 0; i < kernel.size(); ++i)
    if (y.dims[i + 2] > shortSide || window.dilations[i] != 1 ||
        kernel[i] > x.dims[i + 2] ||
        std::max(window.pads_begin[i], window.pads_end[i]) >= kernel[i])
      return false;
  return elementCount(kernel) > 1;
}

std::unique_ptr<Operator> createBatchLastConvolution(const ConvolutionT &op,
                                                     const LaunchT &launch,
                                                     PackedWeights *packed) {
  std::vector<Operand> operands = operandsOf(op, launch);
  Operand x = operands[0], w = operands[1], y = operands[2];
  if (op.direction == Direction::InputGradient)
    std::swap(x, y);
  else if (op.direction == Direction::WeightGradient)
    std::swap(w, y);
  if (!isSuited(op, x, w, y))
    return nullptr;
  return op.direction == Direction::WeightGradient
             ? createWeightGradient(op, x, y, w)
             : createAlongBatch(op, operands, packed);
}

} // namespace demi::cpu
