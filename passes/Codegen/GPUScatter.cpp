//===- GPUScatter.cpp - Adding slices at their indices --------------------===//
//
// The sums are atomic, so their order, and with it their last bits, can differ
// from run to run. Atomics on one address queue up, and indices often repeat
// (padding, token types), so a thread first adds up what neighbours share.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/GPUKernel.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using llvm::divideCeilSigned;

static constexpr int64_t blockThreads = 256, longestRun = 8;

Grid demi::emitGPUKernel(ThreadBuilder &b, ScatterAddOp op) {
  int64_t extent = shapeOf(op)[op.getAxis()], count = sizeOf(op.getIndices());
  int64_t inner = computeSuffixProduct(shapeOf(op))[op.getAxis()];
  int64_t run = std::min(count, longestRun),
          runs = divideCeilSigned(count, run);
  int64_t threads = sizeOf(op) / extent * runs;
  Grid grid{divideCeilSigned(threads, blockThreads), blockThreads};
  b.assumeNoOverlap();
  Value updates = b.getBuffers()[0], indices = b.getBuffers()[1],
        result = b.getBuffers()[2];

  auto [block, thread] = b.enter(grid);
  Value id = b.add(b.multiply(block, blockThreads), thread);
  b.when(b.isBelow(id, threads, grid.blocks * blockThreads), [&] {
    Value column = b.remainder(id, inner), outer = b.divide(id, inner * runs);
    Value first = b.multiply(b.remainder(b.divide(id, inner), runs), run);
    auto locate = [&](Value row, int64_t rows) {
      return b.add(b.multiply(b.add(b.multiply(outer, rows), row), inner),
                   column);
    };

    SmallVector<Value> rows, terms;
    for (int64_t i : llvm::seq(run)) {
      Value place = b.add(first, i);
      Value exists = b.isBelow(place, count, (runs - 1) * run + i + 1);
      place = b.selectIf(exists, place, b.index(count - 1));
      Value index = b.load(indices, b.getI64Type(), place, /*lanes=*/0);
      rows.push_back(b.resize(b.clampIndex(index, extent), id.getType()));
      Value term =
          b.load(updates, b.getF32Type(), locate(place, count), /*lanes=*/0);
      terms.push_back(b.selectIf(exists, term, b.number(term, 0)));
    }
    for (int64_t i : llvm::seq(run)) {
      Value ends;
      if (i + 1 < run) {
        ends = b.compare(arith::CmpIPredicate::ne, rows[i], rows[i + 1]);
        terms[i + 1] = b.select(ends, terms[i + 1],
                                b.apply<arith::AddFOp>(terms[i], terms[i + 1]));
      }
      b.when(ends, [&] {
        b.addAtomically(result, locate(rows[i], extent), terms[i]);
      });
    }
  });
  return grid;
}
