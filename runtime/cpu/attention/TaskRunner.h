//===- TaskRunner.h - The products of a task, in order ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_TASKRUNNER_H
#define DEMI_RUNTIME_CPU_ATTENTION_TASKRUNNER_H

#include "runtime/cpu/attention/Block.h"
#include "runtime/cpu/attention/Products.h"

namespace demi::cpu::attention {

/// Lays out the keys and values once, and then takes each block of queries from
/// its scores to its results.
template <typename Isa>
class TaskRunner {
  using P = Products<Isa>;

public:
  static constexpr InstructionSet describe(const char *name) {
    return {name, Isa::lanes, run};
  }

private:
  DEMI_VECTORS static void run(const Problem &problem, const Task &task,
                               const Tiles &tiles) {
    TaskRunner runner(problem, task, tiles);
    float reach = runner.layOutKeys();
    for (int64_t index = task.firstBlock;
         index < problem.group * problem.blocksPerHead; index += task.blockStep)
      runner.runBlock(Block<Isa>(problem, task, tiles, index), reach);
  }

  TaskRunner(const Problem &problem, const Task &task, const Tiles &tiles)
      : problem(problem), task(task), tiles(tiles), width(problem.paddedWidth) {
  }

  /// Returns the largest score that a query of magnitude 1 could have, or NaN
  /// if a key or a value is not finite.
  DEMI_VECTORS float layOutKeys() const {
    int64_t keys = problem.paddedKeys;
    float largestValue = widen(task.v, problem.keys, tiles.valueRows, keys);
    if (problem.isBackward)
      makeColumns(tiles.valueRows, tiles.valueColumns);
    float largestKey = widen(task.k, problem.keys, tiles.keyRows, keys);
    makeColumns(tiles.keyRows, tiles.keyColumns);
    P::pairDown(mixedRows(), keys, width);

    std::fill_n(tiles.bias, keys, 0.0F);
    if (problem.isBackward) {
      std::fill(task.dk[0], task.dk[keys], 0.0F);
      std::fill(task.dv[0], task.dv[keys], 0.0F);
    }
    return largestKey * std::abs(problem.op.scale) * problem.width +
           0 * largestValue;
  }

  DEMI_VECTORS void makeColumns(Tile rows, Tile columns) const {
    transpose(P::pairAlong(rows, problem.paddedKeys, width, tiles.spare),
              problem.paddedKeys, width / P::termsPerElement, columns);
  }

  /// What `Tiles::mixed` is a weighted sum of.
  Tile mixedRows() const {
    return problem.isBackward ? tiles.keyRows : tiles.valueRows;
  }

  DEMI_VECTORS void runBlock(Block<Isa> block, float reach) const {
    // The rows that pad the block are zeros in every tile.
    int64_t rows = roundUp(block.count, P::rowMultiple);
    auto ofBlock = [&](const Rows &all) {
      return all.from(block.first, block.head);
    };
    block.skipHiddenKeys(reach *
                         widen(ofBlock(task.q), block.count, tiles.q, rows));
    int64_t begin = block.begin, keys = block.end - begin;
    Tile scores = tiles.scores.from(0, begin);
    score(tiles.q, tiles.keyColumns.from(0, begin), scores, rows, keys);

    if (problem.isBackward) {
      Tile gradients = tiles.scoreGradients.from(0, begin);
      widen(ofBlock(task.dy), block.count, tiles.dy, rows);
      score(tiles.dy, tiles.valueColumns.from(0, begin), gradients, rows, keys);
      block.differentiate();
      mix(gradients, rows, begin, keys);
      addToKeys(gradients, tiles.q, task.dk.from(begin), rows, keys);
      addToKeys(scores, tiles.dy, task.dv.from(begin), rows, keys);
    } else {
      block.weigh();
      mix(scores, rows, begin, keys);
      block.normalize(tiles.mixed);
    }
    narrow(tiles.mixed, ofBlock(task.result), block.count);
  }

  DEMI_VECTORS void score(Tile queries, Tile columns, Tile scores, int64_t rows,
                          int64_t keys) const {
    P::multiply(P::pairAlong(queries, rows, width, tiles.spare), columns,
                scores, {rows, keys, problem.width});
  }

  DEMI_VECTORS void mix(Tile weights, int64_t rows, int64_t begin,
                        int64_t keys) const {
    P::multiply(P::pairAlong(weights, rows, keys, tiles.spare),
                mixedRows().from(begin / P::termsPerElement), tiles.mixed,
                {rows, width, keys});
  }

  /// It uses up both operands.
  DEMI_VECTORS void addToKeys(Tile weights, Tile queries, Tile sums,
                              int64_t rows, int64_t keys) const {
    P::pairDown(weights, rows, keys);
    P::pairDown(queries, rows, width);
    P::addTransposed(weights, queries, sums, {keys, width, rows});
  }

  const Problem &problem;
  const Task &task;
  const Tiles &tiles;
  int64_t width;
};

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_TASKRUNNER_H
