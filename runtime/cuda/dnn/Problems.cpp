//===- Problems.cpp - Launches in cuDNN's terms ---------------------------===//

#include "runtime/cuda/dnn/Problems.h"

#include "runtime/format/Buffer.h"

#include <algorithm>
#include <array>

namespace demi::cuda::dnn {
namespace {

cudnnDataType_t typeOf(format::ElementType type) {
  switch (type) {
  case format::ElementType::F32:
    return CUDNN_DATA_FLOAT;
  case format::ElementType::F16:
    return CUDNN_DATA_HALF;
  case format::ElementType::BF16:
    return CUDNN_DATA_BFLOAT16;
  case format::ElementType::I64:
    return CUDNN_DATA_INT64;
  case format::ElementType::Bool:
    break;
  }
  return CUDNN_DATA_BOOLEAN;
}

View denseView(size_t buffer, format::ElementType type,
               const std::vector<int64_t> &shape) {
  View view{buffer, 0, typeOf(type), shape, shape};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    view.strides[axis] = stride;
  return view;
}

const format::BufferT &bufferAt(const format::LaunchT &launch, size_t index) {
  size_t inputs = launch.inputs.size();
  return index < inputs ? *launch.inputs[index]
                        : *launch.outputs[index - inputs];
}

View denseView(const format::LaunchT &launch, size_t index) {
  const format::BufferT &buffer = bufferAt(launch, index);
  return denseView(index, buffer.type, buffer.shape);
}

/// cuDNN has no convolution along one axis, so that gets a height of 1.
View channelsSecond(const format::LaunchT &launch, size_t index) {
  const format::BufferT &buffer = bufferAt(launch, index);
  std::vector<int64_t> shape = buffer.shape;
  if (shape.size() == 3)
    shape.insert(shape.begin() + 1, 1);
  View view = denseView(index, buffer.type, shape);
  for (auto *list : {&view.dims, &view.strides})
    std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return view;
}

View headsSecond(const format::LaunchT &launch, size_t index) {
  View view = denseView(launch, index);
  std::swap(view.dims[1], view.dims[2]);
  std::swap(view.strides[1], view.strides[2]);
  return view;
}

/// q, k and v, or their gradients, from the buffer at `first` on.
std::array<View, 3> headViews(const format::AttentionT &op,
                              const format::LaunchT &launch, size_t first,
                              int64_t queryHeads) {
  if (!op.packed)
    return {headsSecond(launch, first), headsSecond(launch, first + 1),
            headsSecond(launch, first + 2)};

  View all = headsSecond(launch, first);
  size_t headBytes = all.dims[3] * elementBytes(bufferAt(launch, first).type);
  auto slice = [&](int64_t begin, int64_t count) {
    View view = all;
    view.dims[1] = count;
    view.byteOffset = begin * headBytes;
    return view;
  };
  int64_t keyHeads = (all.dims[1] - queryHeads) / 2;
  return {slice(0, queryHeads), slice(queryHeads, keyHeads),
          slice(queryHeads + keyHeads, keyHeads)};
}

} // namespace

ConvolutionProblem problemOf(const format::ConvolutionT &op,
                             const format::LaunchT &launch) {
  using Result = ConvolutionProblem::Result;
  ConvolutionProblem problem;
  auto place = [&](Result result, size_t x, size_t w, size_t y) {
    problem.result = result;
    problem.x = channelsSecond(launch, x);
    problem.w = channelsSecond(launch, w);
    problem.y = channelsSecond(launch, y);
  };
  if (op.direction == format::Direction::Forward)
    place(Result::Y, 0, 1, 2);
  else if (op.direction == format::Direction::InputGradient)
    place(Result::X, 2, 1, 0);
  else
    place(Result::W, 0, 2, 1);

  auto withHeight = [](std::vector<int64_t> list, int64_t value) {
    if (list.size() == 1)
      list.insert(list.begin(), value);
    return list;
  };
  problem.strides = withHeight(op.window->strides, 1);
  problem.dilations = withHeight(op.window->dilations, 1);
  problem.padsBegin = withHeight(op.window->pads_begin, 0);
  problem.padsEnd = withHeight(op.window->pads_end, 0);

  // The padding at the end matters only through the number of windows, and most
  // engines want it to equal that at the beginning.
  for (size_t axis = 0; axis < problem.strides.size(); ++axis) {
    int64_t span = (problem.w.dims[axis + 2] - 1) * problem.dilations[axis] + 1;
    int64_t room =
        problem.x.dims[axis + 2] + 2 * problem.padsBegin[axis] - span;
    if (room >= 0 &&
        room / problem.strides[axis] + 1 == problem.y.dims[axis + 2])
      problem.padsEnd[axis] = problem.padsBegin[axis];
  }
  return problem;
}

AttentionProblem problemOf(const format::AttentionT &op,
                           const format::LaunchT &launch) {
  AttentionProblem problem;
  problem.scale = op.scale;
  problem.causal = op.causal;

  // In both directions the buffers come in one order, and backward has more.
  size_t next = op.packed ? 1 : 3;
  size_t end = launch.inputs.size() + launch.outputs.size();
  if (op.has_bias)
    problem.bias = denseView(launch, next++);
  if (op.ratio != 0) {
    auto scalar = [](size_t buffer) {
      return denseView(buffer, format::ElementType::I64, {1, 1, 1, 1});
    };
    problem.dropout = {op.ratio, scalar(next++), scalar(end)};
  }
  problem.y = headsSecond(launch, next++);
  if (next < end)
    problem.statistics = denseView(launch, next++);

  int64_t queryHeads = problem.y.dims[1];
  auto [q, k, v] = headViews(op, launch, 0, queryHeads);
  problem.q = q;
  problem.k = k;
  problem.v = v;
  if (op.direction != format::Direction::Forward) {
    auto [dq, dk, dv] = headViews(op, launch, next + 1, queryHeads);
    problem.gradients = {dq, dk, dv, headsSecond(launch, next)};
  }
  return problem;
}

int64_t philoxOffset(int64_t stream) {
  // Multiples of the golden ratio spread evenly over the range. Philox draws
  // four numbers at a time, and cuDNN needs room to count on from the offset.
  return (static_cast<uint64_t>(stream) * 0x9e3779b97f4a7c15 >> 4) << 2;
}

} // namespace demi::cuda::dnn
