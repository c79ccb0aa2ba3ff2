//===- Convolution.cpp - Convolutions and their gradients -----------------===//

#include "runtime/cpu/Convolution.h"

#include <algorithm>

using namespace demi::format;
using dnnl::memory;

namespace demi::cpu {

/// oneDNN lists the channels second, wherever they are stored.
static Operand activations(int argument, const BufferT &buffer) {
  Operand operand = {{buffer.type, buffer.shape, denseStrides(buffer.shape)},
                     argument};
  for (memory::dims *axes : {&operand.dims, &operand.strides})
    std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  return operand;
}

static Operand weights(int argument, const BufferT &buffer, int64_t groups) {
  memory::dims dims = buffer.shape;
  if (groups > 1) {
    dims[0] /= groups;
    dims.insert(dims.begin(), groups);
  }
  return {{buffer.type, dims, denseStrides(dims)},
          argument,
          memory::format_tag::any};
}

std::vector<Operand> operandsOf(const ConvolutionT &op, const LaunchT &launch) {
  const BufferT &first = *launch.inputs[0], &second = *launch.inputs[1];
  const BufferT &result = *launch.outputs[0];
  if (op.direction == Direction::Forward)
    return {activations(DNNL_ARG_SRC, first),
            weights(DNNL_ARG_WEIGHTS, second, op.groups),
            activations(DNNL_ARG_DST, result)};
  if (op.direction == Direction::InputGradient)
    return {activations(DNNL_ARG_DIFF_DST, first),
            weights(DNNL_ARG_WEIGHTS, second, op.groups),
            activations(DNNL_ARG_DIFF_SRC, result)};
  return {activations(DNNL_ARG_SRC, first),
          activations(DNNL_ARG_DIFF_DST, second),
          weights(DNNL_ARG_DIFF_WEIGHTS, result, op.groups)};
}

/// With a stride, oneDNN's first choice for the input gradient of a depthwise
/// convolution runs one channel at a time, 30 times slower than a later one.
static bool advanceToDepthwise(dnnl::primitive_desc &descriptor) {
  while (std::string_view(descriptor.impl_info_str()).find("_dw:") ==
         std::string_view::npos)
    if (!descriptor.next_impl())
      return false;
  return true;
}

static dnnl::primitive_desc
findConvolution(const ConvolutionT &op, const dnnl::engine &engine,
                const std::vector<memory::desc> &layouts,
                const dnnl::primitive_attr &attributes) {
  constexpr auto direct = dnnl::algorithm::convolution_direct;
  constexpr bool allowEmpty = true;
  const WindowT &window = *op.window;
  // oneDNN counts the gaps between taps.
  memory::dims gaps = window.dilations;
  for (memory::dim &gap : gaps)
    --gap;

  memory::desc x = layouts[0], w = layouts[1], y = layouts[2];
  if (op.direction == Direction::InputGradient)
    std::swap(x, y);
  else if (op.direction == Direction::WeightGradient)
    std::swap(w, y);
  auto forward = [&](const auto &...tensors) {
    return dnnl::convolution_forward::primitive_desc(
        engine, dnnl::prop_kind::forward_training, direct, tensors...,
        window.strides, gaps, window.pads_begin, window.pads_end, attributes,
        allowEmpty);
  };
  if (op.direction == Direction::Forward)
    return forward(x, w, y);

  // A gradient must name a forward pass, though a processor takes nothing from
  // it. One in FP32 always exists.
  auto anyF32 = [](const memory::desc &layout) {
    return memory::desc(layout.get_dims(), memory::data_type::f32,
                        memory::format_tag::any);
  };
  auto hint = forward(anyF32(x), anyF32(w), anyF32(y));
  if (op.direction == Direction::WeightGradient)
    return dnnl::convolution_backward_weights::primitive_desc(
        engine, direct, x, w, y, window.strides, gaps, window.pads_begin,
        window.pads_end, hint, attributes, allowEmpty);

  auto inputGradient = [&]() -> dnnl::primitive_desc {
    return dnnl::convolution_backward_data::primitive_desc(
        engine, direct, x, w, y, window.strides, gaps, window.pads_begin,
        window.pads_end, hint, attributes, allowEmpty);
  };
  if (op.groups > 1 && op.groups == x.get_dims()[1]) {
    // The search reads the hint, so it must end before the hint does.
    dnnl::primitive_desc depthwise = inputGradient();
    if (depthwise && advanceToDepthwise(depthwise))
      return depthwise;
  }
  return inputGradient();
}

std::unique_ptr<Operator>
createDirectConvolution(const ConvolutionT &op,
                        const std::vector<Operand> &operands,
                        PackedWeights *packed) {
  return createProduct(operands,
                       std::bind_front(findConvolution, std::cref(op)), packed);
}

std::unique_ptr<Operator> createConvolution(const ConvolutionT &op,
                                            const LaunchT &launch,
                                            PackedWeights *packed) {
  for (auto *create : {createBatchLastConvolution, createPatchConvolution,
                       createPaddedConvolution})
    if (std::unique_ptr<Operator> special = create(op, launch, packed))
      return special;
  return createDirectConvolution(op, operandsOf(op, launch), packed);
}

} // namespace demi::cpu
