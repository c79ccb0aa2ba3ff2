//===- GPUKernel.cpp - The walk of a fusion on a GPU ----------------------===//
//
// One walk serves the three schedules. A thread does:
//
//   for each of its rows, for each stage,
//     compute its vectors, and reduce the row with the threads beside it
//   add up its column sums with the threads below it
//
// A thread past the end of a row or of a tile stays for the shuffles and the
// barriers. It works on a vector that exists, and stores and adds nothing.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/GPUKernel.h"

#include "passes/Codegen/Arithmetic.h"
#include "passes/Codegen/BodyEmitter.h"
#include "passes/Codegen/GPUTiling.h"

#include "llvm/ADT/SetVector.h"

#include <deque>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using llvm::divideCeilSigned;

namespace {
/// A row or a column, and whether it is the thread's to work on.
struct Coordinate {
  Value value, isActive;
};

/// A vector that a thread has in flight.
struct Vector {
  int64_t slot;
  Value position, isActive;
  BodyEmitter body;
};
using Vectors = std::deque<Vector>;

class ThreadWalk {
public:
  ThreadWalk(ThreadBuilder &b, FusionOp fusion)
      : b(b), fusion(fusion),
        columns(static_cast<int64_t>(fusion.getColumns())), stages(fusion),
        tiling(fusion),
        lastFirstVector((tiling.vectors.number() - 1) * tiling.vectors.size) {}

  Grid emit();

private:
  Value getResultBuffer(unsigned result) {
    return context.buffers[fusion.getNumOperands() + result];
  }
  BlockReduceOp getReduction(unsigned result) {
    return getYielded(fusion, result).getDefiningOp<BlockReduceOp>();
  }
  Value getIdentity(BlockReduceOp op) {
    return emitIdentity(b, op.getKind(), elementTypeOf(op));
  }

  Coordinate getRow(Value first, int64_t bound);
  Coordinate getColumn(Value first, int64_t slot, int64_t bound);
  void addVector(Vectors &vectors, Coordinate row, Coordinate column,
                 int64_t slot);

  void emitRows(Value step);
  void emitStreamedStage(const Stage &stage, Coordinate row);
  void loadInputs(Vectors &vectors);
  void emitStage(const Stage &stage, Vectors &vectors);
  void reduceInWarp(BlockReduceOp op, Value &total, int64_t threads);
  void finishRowSums(const Stage &stage);
  SmallVector<Value> addUpHeight(BlockReduceOp op, Value sums);
  void finishColumnSums(ArrayRef<unsigned> results, int64_t slot);
  void emitEpilogue(Value position, int64_t lanes);

  ThreadBuilder &b;
  FusionOp fusion;
  int64_t columns;
  Stages stages;
  GPUTiling tiling;
  /// Where the last tile of a row starts.
  int64_t lastFirstVector;
  KernelContext context;

  // Where the thread is. `tile` numbers the tiles of rows, across batches.
  Value thread, x, y, tile, firstVector;

  DenseMap<Value, Value> rowSums;
  DenseMap<std::pair<unsigned, int64_t>, Value> columnSums;
  /// Shared memory for adding up the latter, by element type.
  DenseMap<Type, Value> columnBuffers;
  int rowBarriers = 0;
};
} // namespace

/// `first` is the place in the tile of the block's top row, and the rows that
/// its threads reach are below `bound`.
Coordinate ThreadWalk::getRow(Value first, int64_t bound) {
  const Tiles &rows = tiling.rows;
  Value inTile = b.offset(first, y);
  Value inBatch =
      b.offset(b.multiply(b.remainder(tile, rows.number()), rows.size), inTile);
  Value isActive = b.isBelow(inTile, rows.size, bound);
  isActive = b.both(isActive,
                    b.isBelow(inBatch, rows.count, rows.number() * rows.size));
  Value row = b.selectIf(isActive, inBatch, b.index(0));
  if (tiling.batches > 1)
    row = b.offset(b.multiply(b.divide(tile, rows.number()), rows.count), row);
  return {row, isActive};
}

/// `first` counts vectors, and is at most `bound`.
Coordinate ThreadWalk::getColumn(Value first, int64_t slot, int64_t bound) {
  int64_t lanes = tiling.lanes, ahead = slot * tiling.width;
  Value column =
      b.offset(b.multiply(b.offset(first, x), lanes), b.index(ahead * lanes));
  Value isActive =
      b.isBelow(column, columns, (bound + ahead + tiling.width) * lanes);
  return {b.selectIf(isActive, column, b.index(0)), isActive};
}

void ThreadWalk::addVector(Vectors &vectors, Coordinate row, Coordinate column,
                           int64_t slot) {
  Value position = fusion.getRows() == 1
                       ? column.value
                       : b.offset(b.multiply(row.value, columns), column.value);
  vectors.push_back(
      {slot, position, b.both(row.isActive, column.isActive),
       BodyEmitter(b, context, position, b.index(0), tiling.lanes)});
}

/// Asks for what every stage reads in order before the first one waits for it.
void ThreadWalk::loadInputs(Vectors &vectors) {
  llvm::SetVector<Value> needed;
  for (const Stage &stage : stages.passes)
    needed.insert_range(getSinks(fusion, stage));
  for (size_t next = 0; next < needed.size(); ++next) {
    Operation *op = needed[next].getDefiningOp();
    if (!op)
      for (Vector &vector : vectors)
        vector.body.get(needed[next]);
    else if (op->hasTrait<Pointwise>() || isa<ReshapeOp>(op))
      needed.insert_range(op->getOperands());
  }
}

void ThreadWalk::emitStage(const Stage &stage, Vectors &vectors) {
  // Every load comes before every store, so a result may overwrite an input.
  for (Vector &vector : vectors)
    for (Value sink : getSinks(fusion, stage))
      vector.body.get(sink);

  for (Vector &vector : vectors) {
    auto get = [&](Value value) {
      return b.spread(vector.body.get(value), tiling.lanes);
    };
    auto accumulate = [&](BlockReduceOp op, Value sum, Value term) {
      term = b.selectIf(vector.isActive, term, getIdentity(op));
      b.update(sum, [&](Value total) {
        return emitCombine(b, op.getKind(), term, total);
      });
    };
    for (BlockReduceOp op : stage.rowReductions)
      accumulate(op, rowSums.at(op),
                 emitAcrossLanes(b, op.getKind(), get(op.getInput())));
    for (unsigned result : stage.columnResults)
      accumulate(getReduction(result), columnSums.at({result, vector.slot}),
                 get(getReduction(result).getInput()));
    if (stage.elementResults.empty())
      continue;
    b.when(vector.isActive, [&] {
      for (unsigned result : stage.elementResults)
        b.store(getResultBuffer(result), vector.position,
                get(getYielded(fusion, result)), /*isAligned=*/true);
    });
  }
}

/// Leaves the same total in each of a run of `threads` threads.
void ThreadWalk::reduceInWarp(BlockReduceOp op, Value &total, int64_t threads) {
  for (int64_t mask = threads / 2; mask > 0; mask /= 2)
    total = emitCombine(b, op.getKind(), total, b.exchange(total, mask));
}

void ThreadWalk::finishRowSums(const Stage &stage) {
  for (BlockReduceOp op : stage.rowReductions)
    reduceInWarp(op, context.reduced[op] = b.read(rowSums.at(op)),
                 std::min(tiling.width, warpSize));
  int64_t warps = tiling.width / warpSize;
  if (warps <= 1 || stage.rowReductions.empty())
    return;

  auto buffers =
      llvm::map_to_vector(stage.rowReductions, [&](BlockReduceOp op) {
        return b.allocateShared(elementTypeOf(op), tiling.height * warps);
      });
  b.when(b.isBelow(b.remainder(thread, warpSize), 1, warpSize), [&] {
    for (auto [op, buffer] : llvm::zip(stage.rowReductions, buffers))
      b.store(buffer, b.divide(thread, warpSize),
              context.reduced.at(op->getResult(0)));
  });
  b.barrier();
  ++rowBarriers;
  for (auto [reduction, buffer] : llvm::zip(stage.rowReductions, buffers)) {
    BlockReduceOp op = reduction;
    Value total;
    for (int64_t warp : llvm::seq(warps)) {
      Value part =
          b.load(buffer, elementTypeOf(op), b.add(b.multiply(y, warps), warp),
                 /*lanes=*/0);
      total = total ? emitCombine(b, op.getKind(), total, part) : part;
    }
    context.reduced[op] = total;
  }
}

void ThreadWalk::emitStreamedStage(const Stage &stage, Coordinate row) {
  int64_t chunk = tiling.width * tiling.slots;
  auto emitChunk = [&](Value first, int64_t slots, int64_t bound) {
    Vectors vectors;
    for (int64_t slot : llvm::seq(slots))
      addVector(vectors, row, getColumn(first, slot, bound), slot);
    emitStage(stage, vectors);
  };
  int64_t rest = tiling.vectors.count % chunk,
          whole = tiling.vectors.count - rest;
  b.repeat(whole / chunk, [&](Value round) {
    emitChunk(b.multiply(round, chunk), tiling.slots, whole - chunk);
  });
  emitChunk(b.index(whole), divideCeilSigned(rest, tiling.width), whole);
}

void ThreadWalk::emitRows(Value step) {
  int64_t stride = tiling.height * tiling.depth;
  int64_t lastStep = (tiling.rows.size - 1) / stride * stride;
  Coordinate row;
  Vectors vectors;
  for (int64_t level : llvm::seq(tiling.depth)) {
    int64_t above = level * tiling.height;
    row = getRow(b.offset(b.multiply(step, stride), b.index(above)),
                 lastStep + above + tiling.height);
    for (int64_t slot : llvm::seq(tiling.isStreamed() ? 0 : tiling.slots))
      addVector(vectors, row, getColumn(firstVector, slot, lastFirstVector),
                slot);
  }
  loadInputs(vectors);

  for (const Stage &stage : stages.passes) {
    for (BlockReduceOp op : stage.rowReductions)
      rowSums[op] = b.allocate(getIdentity(op));
    if (tiling.isStreamed())
      emitStreamedStage(stage, row);
    else
      emitStage(stage, vectors);
    finishRowSums(stage);
  }
  // With two barriers, each keeps the next row from the other's buffers.
  if (rowBarriers == 1 && lastStep > 0)
    b.barrier();

  if (fusion.getSchedule() == Schedule::Row && !stages.epilogueResults.empty())
    b.when(b.both(row.isActive, b.isBelow(x, 1, tiling.width)),
           [&] { emitEpilogue(row.value, /*lanes=*/0); });
}

void ThreadWalk::emitEpilogue(Value position, int64_t lanes) {
  BodyEmitter body(b, context, position, b.index(0), lanes);
  for (unsigned result : stages.epilogueResults) {
    Value value = body.get(getYielded(fusion, result));
    b.store(getResultBuffer(result), position,
            lanes ? b.spread(value, lanes) : value, /*isAligned=*/true);
  }
}

/// Adds up the sums of the threads that stand below each other. A thread gets
/// single columns: the one of its own number, and then a block's threads apart.
SmallVector<Value> ThreadWalk::addUpHeight(BlockReduceOp op, Value sums) {
  int64_t lanes = tiling.lanes, span = tiling.width * lanes;
  int64_t threads = tiling.getGrid().threads;
  Value &buffer = columnBuffers[elementTypeOf(op)];
  if (buffer)
    b.barrier();
  else
    buffer = b.allocateShared(elementTypeOf(op), threads * lanes);
  b.store(buffer, b.multiply(thread, lanes), sums, /*isAligned=*/true);
  b.barrier();

  SmallVector<Value> totals;
  for (int64_t done = 0; done < span; done += threads) {
    Value column = b.add(thread, done), total = b.allocate(getIdentity(op));
    auto addRow = [&](Value row) {
      Value term = b.load(buffer, elementTypeOf(op),
                          b.add(b.multiply(row, span), column), /*lanes=*/0);
      b.update(total, [&](Value sum) {
        return emitCombine(b, op.getKind(), term, sum);
      });
    };
    b.when(b.isBelow(column, span, done + threads),
           [&] { b.repeat(tiling.height, addRow, /*unrolled=*/64); });
    totals.push_back(b.read(total));
  }
  return totals;
}

void ThreadWalk::finishColumnSums(ArrayRef<unsigned> results, int64_t slot) {
  auto totals = llvm::map_to_vector(results, [&](unsigned result) {
    Value sums = b.read(columnSums.at({result, slot}));
    return tiling.height == 1 ? SmallVector<Value>{sums}
                              : addUpHeight(getReduction(result), sums);
  });
  auto store = [&](Coordinate column, size_t round, int64_t lanes) {
    b.when(column.isActive, [&] {
      Value position = b.add(b.multiply(tile, columns), column.value);
      for (auto [result, total] : llvm::zip(results, totals)) {
        context.reduced[getReduction(result)] = total[round];
        b.store(getResultBuffer(result), position, total[round],
                /*isAligned=*/true);
      }
      if (fusion.getSchedule() == Schedule::Column)
        emitEpilogue(position, lanes);
    });
  };
  int64_t lanes = tiling.lanes, span = tiling.width * lanes;
  if (tiling.height == 1)
    return store(getColumn(firstVector, slot, lastFirstVector), 0, lanes);

  int64_t threads = tiling.getGrid().threads;
  for (int64_t done = 0; done < span; done += threads) {
    Value inTile = b.add(thread, done);
    Value column =
        b.add(b.add(b.multiply(firstVector, lanes), slot * span), inTile);
    Value isInTile = b.isBelow(inTile, span, done + threads);
    Value isInRow =
        b.isBelow(column, columns, lastFirstVector * lanes + (slot + 1) * span);
    store({column, b.both(isInTile, isInRow)}, done / threads, /*lanes=*/0);
  }
}

Grid ThreadWalk::emit() {
  // Only a map is ever planned in place.
  if (fusion.getSchedule() != Schedule::Map)
    b.assumeNoOverlap();
  context.buffers = b.getBuffers();
  context.segment = tiling.lanes;
  context.laneIndexType = b.getPositionType();

  ThreadBuilder::Place place = b.enter(tiling.getGrid());
  thread = place.thread;
  x = tiling.height > 1 ? b.remainder(thread, tiling.width) : thread;
  y = tiling.height > 1 ? b.divide(thread, tiling.width) : b.index(0);
  tile = b.divide(place.block, tiling.vectors.number());
  firstVector = b.multiply(b.remainder(place.block, tiling.vectors.number()),
                           tiling.vectors.size);

  SmallVector<unsigned> sums;
  for (const Stage &stage : stages.passes)
    sums.append(stage.columnResults);
  for (unsigned result : sums)
    for (int64_t slot : llvm::seq(tiling.slots))
      columnSums[{result, slot}] =
          b.allocate(b.spread(getIdentity(getReduction(result)), tiling.lanes));
  b.repeat(divideCeilSigned(tiling.rows.size, tiling.height * tiling.depth),
           [&](Value step) { emitRows(step); });
  for (int64_t slot : llvm::seq(sums.empty() ? 0 : tiling.slots))
    finishColumnSums(sums, slot);
  return tiling.getGrid();
}

Grid demi::emitGPUKernel(ThreadBuilder &b, FusionOp op) {
  return ThreadWalk(b, op).emit();
}
