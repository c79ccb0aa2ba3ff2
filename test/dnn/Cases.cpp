//===- Cases.cpp - Launches for cuDNN -------------------------------------===//

#include "test/dnn/Cases.h"

namespace demi::test {

using format::Direction;
using format::ElementType;

static void add(std::vector<std::unique_ptr<format::BufferT>> &buffers,
                ElementType type, const std::vector<Shape> &shapes) {
  for (const Shape &shape : shapes) {
    buffers.push_back(std::make_unique<format::BufferT>());
    buffers.back()->type = type;
    buffers.back()->shape = shape;
  }
}

Shape ConvolutionCase::yShape() const {
  Shape y = x;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    int64_t padded = x[axis + 1] + padsBegin[axis] + padsEnd[axis];
    int64_t span = (w[axis + 1] - 1) * dilations[axis] + 1;
    y[axis + 1] = (padded - span) / strides[axis] + 1;
  }
  y.back() = w.front();
  return y;
}

format::LaunchT ConvolutionCase::launch(Direction direction,
                                        ElementType type) const {
  format::ConvolutionT op;
  op.direction = direction;
  op.groups = x.back() / w.back();
  op.channels_last_weight = true;
  op.window = std::make_unique<format::WindowT>();
  op.window->strides = strides;
  op.window->dilations = dilations;
  op.window->pads_begin = padsBegin;
  op.window->pads_end = padsEnd;

  Shape y = yShape();
  std::vector<Shape> shapes =
      direction == Direction::Forward         ? std::vector{x, w, y}
      : direction == Direction::InputGradient ? std::vector{y, w, x}
                                              : std::vector{x, y, w};
  format::LaunchT launch;
  launch.operation.Set(std::move(op));
  add(launch.inputs, type, {shapes[0], shapes[1]});
  add(launch.outputs, type, {shapes[2]});
  return launch;
}

std::vector<Shape> AttentionCase::headShapes() const {
  if (packed)
    return {{batch, queries, heads + 2 * keyHeads, features}};
  Shape key = {batch, keys, keyHeads, features};
  return {yShape(), key, key};
}

format::LaunchT AttentionCase::launch(Direction direction,
                                      int64_t stream) const {
  format::AttentionT op;
  op.direction = direction;
  op.scale = scale;
  op.packed = packed;
  op.has_bias = !bias.empty();
  op.causal = causal;
  op.ratio = ratio;
  op.stream = stream;

  format::LaunchT launch;
  launch.operation.Set(op);
  add(launch.inputs, type, headShapes());
  if (!bias.empty())
    add(launch.inputs, type, {bias});
  if (ratio != 0)
    add(launch.inputs, ElementType::I64, {Shape()});
  auto &results =
      direction == Direction::Forward ? launch.outputs : launch.inputs;
  add(results, type, {yShape()});
  if (hasStatistics)
    add(results, ElementType::F32, {{batch, heads, queries, 1}});
  if (direction != Direction::Forward) {
    add(launch.inputs, type, {yShape()});
    add(launch.outputs, type, headShapes());
  }
  return launch;
}

std::vector<ConvolutionCase> convolutionCases() {
  return {
      {"3x3", {2, 6, 7, 8}, {16, 3, 3, 8}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {"1x1, strided",
       {2, 6, 5, 16},
       {8, 1, 1, 16},
       {2, 2},
       {1, 1},
       {0, 0},
       {0, 0}},
      {"stem", {2, 12, 11, 3}, {8, 7, 7, 3}, {2, 2}, {1, 1}, {3, 3}, {3, 3}},
      {"uneven padding",
       {2, 8, 7, 8},
       {8, 3, 2, 8},
       {2, 1},
       {1, 1},
       {0, 2},
       {1, 0},
       /*isUneven=*/true},
      {"unused padding",
       {1, 7, 8, 2},
       {3, 3, 3, 2},
       {2, 2},
       {1, 1},
       {1, 1},
       {2, 0}},
      {"groups, dilated",
       {2, 7, 8, 6},
       {4, 2, 3, 3},
       {1, 2},
       {2, 1},
       {1, 0},
       {1, 0}},
      {"depthwise", {2, 5, 6, 8}, {8, 3, 3, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {"one axis",
       {3, 11, 4},
       {6, 3, 2},
       {2},
       {2},
       {3},
       {0},
       /*isUneven=*/true},
      {"three axes",
       {2, 4, 5, 6, 3},
       {4, 2, 3, 2, 3},
       {1, 2, 1},
       {1, 1, 2},
       {0, 1, 1},
       {1, 1, 1},
       /*isUneven=*/true},
      {"three even axes",
       {2, 4, 5, 6, 3},
       {4, 2, 3, 2, 3},
       {1, 2, 1},
       {1, 1, 2},
       {1, 1, 1},
       {1, 1, 1}},
  };
}

std::vector<AttentionCase> attentionCases() {
  constexpr ElementType bf16 = ElementType::BF16;
  return {
      {.name = "plain", .batch = 1, .heads = 3, .keyHeads = 3},
      {.name = "no statistics", .packed = true, .hasStatistics = false},
      {.name = "grouped, more keys", .type = bf16, .heads = 6, .keys = 21},
      {.name = "packed, grouped, causal",
       .heads = 4,
       .packed = true,
       .causal = true},
      {.name = "causal, fewer keys", .keys = 9, .causal = true},
      {.name = "bias by sample", .bias = {2, 1, 13, 13}},
      {.name = "bias by sample, forward",
       .bias = {2, 1, 1, 13},
       .hasStatistics = false},
      {.name = "bias by head",
       .type = bf16,
       .keys = 24,
       .bias = {1, 2, 13, 24}},
      {.name = "hidden row", .bias = {1, 1, 13, 13}, .hidesRow = true},
      {.name = "a hidden tile of keys",
       .batch = 1,
       .heads = 1,
       .keyHeads = 1,
       .keys = 256,
       .bias = {1, 1, 13, 256},
       .hiddenKeys = 128},
      {.name = "causal, left padding",
       .batch = 1,
       .heads = 1,
       .keyHeads = 1,
       .queries = 128,
       .keys = 128,
       .bias = {1, 1, 128, 128},
       .hiddenKeys = 5,
       .causal = true},
      {.name = "causal, left padding, odd length",
       .queries = 21,
       .keys = 21,
       .bias = {2, 1, 21, 21},
       .hiddenKeys = 5,
       .causal = true},
      {.name = "dropout, causal", .causal = true, .ratio = 0.5},
      {.name = "dropout, packed, bias",
       .queries = 64,
       .keys = 64,
       .features = 64,
       .bias = {2, 1, 64, 64},
       .packed = true,
       .scale = 0.125,
       .ratio = 0.1},
  };
}

} // namespace demi::test
