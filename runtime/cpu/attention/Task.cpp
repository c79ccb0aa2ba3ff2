//===- Task.cpp - One thread's piece of an attention ----------------------===//

#include "runtime/cpu/attention/Task.h"

#include <algorithm>

using namespace demi::format;

namespace demi::cpu::attention {

static constexpr int64_t lineFloats = 64 / sizeof(float);

Problem::Problem(const AttentionT &op, const LaunchT &launch, int64_t lanes)
    : op(op), isBackward(op.direction != Direction::Forward) {
  const BufferT &y = isBackward ? *launch.inputs.back() : *launch.outputs[0];
  const BufferT &k = *launch.inputs[op.packed ? 0 : 1];
  type = y.type;
  batch = y.shape[0];
  queries = y.shape[1];
  heads = y.shape[2];
  width = y.shape[3];
  keys = k.shape[1];
  keyHeads = op.packed ? (k.shape[2] - heads) / 2 : k.shape[2];
  group = heads / keyHeads;
  if (op.has_bias) {
    const auto &shape = launch.inputs[op.packed ? 1 : 3]->shape;
    auto strideOf = [&](size_t axis) {
      return shape[axis] == 1
                 ? 0
                 : elementCount(std::span(shape).subspan(axis + 1));
    };
    biasStrides = {strideOf(0), strideOf(1), strideOf(2)};
  }

  paddedKeys = roundUp(keys, lanes);
  paddedWidth = roundUp(width, lanes);
  // A small block wastes little beside a causal diagonal. A large one passes
  // less often over keys that no longer fit in the second cache.
  blockRows = keys <= 512 ? 32 : 64;
  blocksPerHead = divideUp(queries, blockRows);
}

Tiles::Tiles(const Problem &problem, std::byte *memory) {
  auto take = [&](int64_t rows, int64_t stride) {
    Tile tile = {memory ? reinterpret_cast<float *>(memory + bytes) : nullptr,
                 stride};
    bytes += roundUp(rows * stride, lineFloats) * sizeof(float);
    return tile;
  };
  auto ifBackward = [&](int64_t rows) { return problem.isBackward ? rows : 0; };
  int64_t keys = problem.paddedKeys, width = problem.paddedWidth;
  int64_t block = problem.blockRows;
  // Rows that lie an odd number of lines apart do not evict each other.
  int64_t longRow = (divideUp(keys, lineFloats) | 1) * lineFloats;
  keyRows = take(keys, width);
  // Backward needs only the columns of the values.
  valueRows = problem.isBackward ? keyRows : take(keys, width);
  keyColumns = take(width, longRow);
  valueColumns = take(ifBackward(width), longRow);
  q = take(block, width);
  dy = take(ifBackward(block), width);
  mixed = take(block, width);
  scores = take(block, longRow);
  scoreGradients = take(ifBackward(block), longRow);
  bias = take(1, keys).data;
  factors = take(1, block).data;
  offsets = take(1, block).data;
  spare = take(std::max({keys * width, block * width, block * longRow}) / 2, 1)
              .data;
}

} // namespace demi::cpu::attention
