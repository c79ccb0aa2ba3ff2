//===- GPUScatter.cpp - Adding slices at their indices --------------------===//
//
// With atomics, the order of the sums, and so their last bits, can differ from
// run to run. Without them each element has one owner, which must look through
// all of the indices for its own.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/GPUKernel.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using arith::CmpIPredicate;
using llvm::divideCeilSigned;

static constexpr int64_t blockThreads = 256, longestRun = 8;

namespace {

/// The updates are `[outer, count, inner]` and the result `[outer, extent,
/// inner]`. A thread stays in one column of one such matrix, and reads the
/// indices in runs.
class Scatter {
public:
  Scatter(ThreadBuilder &b, ScatterAddOp op)
      : b(b), extent(shapeOf(op)[op.getAxis()]), count(sizeOf(op.getIndices())),
        inner(computeSuffixProduct(shapeOf(op))[op.getAxis()]),
        columns(sizeOf(op) / extent), run(std::min(count, longestRun)),
        runs(divideCeilSigned(count, run)), updates(b.getBuffers()[0]),
        indices(b.getBuffers()[1]), result(b.getBuffers()[2]) {}

  Grid emitAtomic();
  Grid emitOrdered();

private:
  struct Term {
    /// `exists` is false past the last index, and null if that cannot be.
    Value exists, place, row;
  };

  /// Gives each column `parts` threads, and `body` the number of its part.
  Grid share(int64_t parts, function_ref<void(Value)> body);
  SmallVector<Term> loadRun(Value number);
  Value locate(Value row, int64_t rows) {
    return b.add(b.multiply(b.add(b.multiply(outer, rows), row), inner),
                 column);
  }
  Value loadFloat(Value buffer, Value row, int64_t rows) {
    return b.load(buffer, b.getF32Type(), locate(row, rows), /*lanes=*/0);
  }

  ThreadBuilder &b;
  int64_t extent, count, inner, columns, run, runs;
  Value updates, indices, result, outer, column;
};

} // namespace

Grid Scatter::share(int64_t parts, function_ref<void(Value)> body) {
  int64_t threads = columns * parts;
  Grid grid{divideCeilSigned(threads, blockThreads), blockThreads};
  b.assumeNoOverlap();
  auto [block, thread] = b.enter(grid);
  Value id = b.add(b.multiply(block, blockThreads), thread);
  b.when(b.isBelow(id, threads, grid.blocks * blockThreads), [&] {
    column = b.remainder(id, inner);
    outer = b.divide(id, inner * parts);
    body(b.remainder(b.divide(id, inner), parts));
  });
  return grid;
}

SmallVector<Scatter::Term> Scatter::loadRun(Value number) {
  Value first = b.multiply(number, run);
  SmallVector<Term> terms;
  for (int64_t i : llvm::seq(run)) {
    Value place = b.add(first, i);
    Value exists = b.isBelow(place, count, (runs - 1) * run + i + 1);
    place = b.selectIf(exists, place, b.index(count - 1));
    Value index = b.load(indices, b.getI64Type(), place, /*lanes=*/0);
    terms.push_back({exists, place,
                     b.resize(b.clampIndex(index, extent), place.getType())});
  }
  return terms;
}

/// Atomics on one address queue up, and indices often repeat (padding, token
/// types), so a thread first adds up what neighbours in its run share.
Grid Scatter::emitAtomic() {
  return share(runs, [&](Value part) {
    SmallVector<Term> terms = loadRun(part);
    SmallVector<Value> sums;
    for (const Term &term : terms) {
      Value value = loadFloat(updates, term.place, count);
      sums.push_back(b.selectIf(term.exists, value, b.number(value, 0)));
    }
    for (int64_t i : llvm::seq(run)) {
      Value ends;
      if (i + 1 < run) {
        ends = b.compare(CmpIPredicate::ne, terms[i].row, terms[i + 1].row);
        sums[i + 1] = b.select(ends, sums[i + 1],
                               b.apply<arith::AddFOp>(sums[i], sums[i + 1]));
      }
      b.when(ends, [&] {
        b.addAtomically(result, locate(terms[i].row, extent), sums[i]);
      });
    }
  });
}

/// Part `p` owns the rows that leave the remainder `p`. It keeps the sum of the
/// last one in a register, for indices that repeat.
Grid Scatter::emitOrdered() {
  // More threads than fill a large GPU would only read the indices more often.
  constexpr int64_t enoughThreads = 1 << 16;
  int64_t parts = llvm::bit_floor<uint64_t>(
      std::clamp<int64_t>(enoughThreads / columns, 1, std::min(extent, runs)));
  return share(parts, [&](Value part) {
    Value held = b.allocate(part),
          sum = b.allocate(b.constant(b.getF32FloatAttr(0)));
    auto putBack = [&] {
      b.store(result, locate(b.read(held), extent), b.read(sum));
    };
    b.repeat(runs, [&](Value number) {
      // The loads come first, so that they overlap. Those of other parts' terms
      // go to one place, which stays in the cache.
      SmallVector<std::tuple<Value, Value, Value>> pending;
      for (const Term &term : loadRun(number)) {
        Value owner = b.remainder(term.row, parts);
        Value isOwn =
            b.both(term.exists, b.compare(CmpIPredicate::eq, owner, part));
        Value place = b.select(isOwn, term.place, b.index(0));
        pending.emplace_back(isOwn, term.row, loadFloat(updates, place, count));
      }
      for (auto [isOwn, row, value] : pending)
        b.when(isOwn, [&] {
          b.when(b.compare(CmpIPredicate::ne, row, b.read(held)), [&] {
            putBack();
            b.update(held, [&](Value) { return row; });
            b.update(sum,
                     [&](Value) { return loadFloat(result, row, extent); });
          });
          b.update(sum, [&](Value old) {
            return b.apply<arith::AddFOp>(old, value);
          });
        });
    });
    putBack();
  });
}

Grid demi::emitGPUKernel(ThreadBuilder &b, ScatterAddOp op, bool isOrdered) {
  Scatter scatter(b, op);
  return isOrdered ? scatter.emitOrdered() : scatter.emitAtomic();
}
