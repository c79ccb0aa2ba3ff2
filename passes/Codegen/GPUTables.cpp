//===- GPUTables.cpp - Several tables in one kernel -----------------------===//

#include "passes/Codegen/Arithmetic.h"
#include "passes/Codegen/GPUKernel.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using llvm::divideCeilSigned;

static constexpr int64_t blockThreads = 256;

namespace {
/// What a thread works on: the index at `place`, and the `part`th of the
/// threads that share it.
struct Item {
  Value place, part;
  /// The table, and the row of it that the index names.
  Value buffer, row;
};
} // namespace

/// Gives each index `parts` threads. A block stays within one table.
static Grid shareIndices(ThreadBuilder &b, ValueRange tables,
                         ValueRange buffers, Value indices, int64_t count,
                         int64_t parts, function_ref<void(Item)> body) {
  int64_t blocks = divideCeilSigned(count * parts, blockThreads);
  Grid grid{blocks * std::ssize(tables), blockThreads};
  auto [block, thread] = b.enter(grid);
  Value table = b.divide(block, blocks);
  Value id =
      b.add(b.multiply(b.remainder(block, blocks), blockThreads), thread);
  b.when(b.isBelow(id, count * parts, blocks * blockThreads), [&] {
    auto rowsOf = [&](size_t i) {
      return b.constant(b.getI64IntegerAttr(shapeOf(tables[i])[0]));
    };
    Value buffer = buffers[0], extent = rowsOf(0);
    for (size_t i : llvm::seq<size_t>(1, tables.size())) {
      Value isThis = b.compare(arith::CmpIPredicate::eq, table,
                               b.index(static_cast<int64_t>(i)));
      buffer = b.select(isThis, buffers[i], buffer);
      extent = b.select(isThis, rowsOf(i), extent);
    }
    Value place = b.add(b.multiply(table, count), b.divide(id, parts));
    Value index = b.load(indices, b.getI64Type(), place, /*lanes=*/0);
    Value isNegative =
        b.compare(arith::CmpIPredicate::slt, index, b.integer(index, 0));
    index = b.select(isNegative, b.add(index, extent), index);
    index = b.apply<arith::MinSIOp>(b.apply<arith::MaxSIOp>(index, 0),
                                    b.add(extent, -1));
    body({place, b.remainder(id, parts), buffer,
          b.resize(index, place.getType())});
  });
  return grid;
}

Grid demi::emitGPUKernel(ThreadBuilder &b, LookupOp op) {
  Type element = elementTypeOf(op.getTables()[0]);
  int64_t width = sizeOf(op) / sizeOf(op.getIndices());
  int64_t lanes = fitLanes(4, width);
  ValueRange buffers = b.getBuffers();
  b.assumeNoOverlap();
  return shareIndices(
      b, op.getTables(), buffers, buffers[op.getTables().size()],
      shapeOf(op)[1], width / lanes, [&](Item item) {
        auto locate = [&](Value row) {
          return b.add(b.multiply(row, width), b.multiply(item.part, lanes));
        };
        Value value = b.load(item.buffer, element, locate(item.row), lanes,
                             /*isAligned=*/true);
        if (isHalf(op))
          value = emitCast(b, value, element, elementTypeOf(op));
        b.store(buffers.back(), locate(item.place), value, /*isAligned=*/true);
      });
}

Grid demi::emitGPUKernel(ThreadBuilder &b, NumberRowsOp op) {
  return shareIndices(
      b, op.getNumbers(), b.getBuffers().drop_front(), b.getBuffers()[0],
      shapeOf(op.getIndices())[1], /*parts=*/1, [&](Item item) {
        b.raiseAtomically(item.buffer, item.row,
                          b.resize(b.add(item.place, 1), b.getI64Type()));
      });
}
