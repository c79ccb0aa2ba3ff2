//===- Task.h - One thread's piece of an attention --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_TASK_H
#define DEMI_RUNTIME_CPU_ATTENTION_TASK_H

#include "runtime/cpu/attention/Rows.h"

namespace demi::cpu::attention {

constexpr int64_t divideUp(int64_t count, int64_t unit) {
  return (count + unit - 1) / unit;
}

constexpr int64_t roundUp(int64_t count, int64_t unit) {
  return divideUp(count, unit) * unit;
}

/// What all the tasks of a launch share.
struct Problem {
  /// `lanes` is the length of the vectors that will compute it.
  Problem(const format::AttentionT &op, const format::LaunchT &launch,
          int64_t lanes);

  format::AttentionT op;
  format::ElementType type;
  bool isBackward;
  int64_t batch, heads, keyHeads, queries, keys, width;
  /// The heads that share a key head.
  int64_t group;
  /// In elements, and 0 along an axis that shares the bias.
  struct {
    int64_t sample = 0, head = 0, query = 0;
  } biasStrides;

  /// Whole vectors.
  int64_t paddedKeys, paddedWidth;
  /// Queries are taken a block at a time.
  int64_t blockRows, blocksPerHead;
};

/// The work space of one thread. It grows with the keys, but not the queries.
struct Tiles {
  /// With a null `memory`, only `bytes` is of use.
  Tiles(const Problem &problem, std::byte *memory);

  /// A row for each key.
  Tile keyRows, valueRows;
  /// A column for each key.
  Tile keyColumns, valueColumns;
  /// A row for each query of a block. `mixed` becomes y or dq.
  Tile q, dy, mixed, scores, scoreGradients;
  /// A padded row of the bias, and two numbers for each query of a block.
  float *bias, *factors, *offsets;
  /// Room for any one of the tiles in BF16.
  float *spare;
  size_t bytes = 0;
};

/// One key head of one sample, and some of the blocks of queries that look at
/// it. Pointers and rows are those of the first head in the group.
struct Task {
  Rows q, k, v;
  /// Forward, y. Backward, dq.
  Rows result;
  Rows dy;
  /// Null if there is none.
  const float *bias = nullptr;
  float *statistics = nullptr;
  /// The queries of all the samples and heads before it.
  int64_t queriesBefore = 0;
  int64_t counter = 0;

  /// Among the blocks of the whole group.
  int64_t firstBlock = 0, blockStep = 1;
  /// Backward leaves here what its blocks add to these gradients.
  Tile dk, dv;
};

/// The code that runs tasks on one kind of processor.
struct InstructionSet {
  const char *name;
  int64_t lanes;
  void (*run)(const Problem &, const Task &, const Tiles &);
};

extern const InstructionSet avx2, avx512;
/// It rounds the operands of its products to BF16.
extern const InstructionSet avx512BF16;

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_TASK_H
