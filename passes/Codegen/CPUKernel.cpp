//===- CPUKernel.cpp - The loops of a kernel on the CPU -------------------===//
//
// One walk serves the three schedules:
//
//   for each task, for each of its rows, for each stage,
//     for each segment, for each vector (and a narrower one for what is left)
//
// A map has one row, and only a row kernel has more than one stage.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/CPUKernel.h"

#include "passes/Codegen/Arithmetic.h"
#include "passes/Codegen/BodyEmitter.h"
#include "passes/Codegen/CPUTiling.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// LLVM cannot hoist a load, since a result may overwrite an input. But such an
/// input is read in vectors, so a scalar load is safe to move.
static void hoistUniformValues(scf::ForOp loop) {
  moveLoopInvariantCode(
      &loop.getRegion(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [](Operation *op, Region *) {
        if (auto load = dyn_cast<LLVM::LoadOp>(op))
          return !isa<VectorType>(load.getType());
        return op->getNumRegions() == 0 && isMemoryEffectFree(op);
      },
      [&](Operation *op, Region *) { op->moveBefore(loop); });
}

static Type chooseLaneIndexType(FusionOp fusion) {
  int64_t largest = 0;
  fusion.getBody().walk([&](Operation *op) {
    for (Value value : op->getOperands())
      largest = std::max(largest, sizeOf(value));
  });
  return IntegerType::get(fusion.getContext(), largest < (1 << 26) ? 32 : 64);
}

namespace {
class KernelWalk {
public:
  KernelWalk(FusionOp fusion, int64_t registerLanes)
      : fusion(fusion), b(fusion.getContext()), stages(fusion),
        tiling(fusion, stages, registerLanes), lanes(tiling.lanes),
        columns(static_cast<int64_t>(fusion.getColumns())) {}

  int64_t emit(StringRef name, ModuleOp kernels, size_t streams);

private:
  struct Range {
    Value begin, end;
  };
  /// Takes the innermost tile's number out of `task`.
  Range takeTile(Value &task, Tiles tiles);
  void loop(Range range, function_ref<void(Value)> body);
  Value allocate(Type element, int64_t count);
  /// A place for a vector of partial results, which LLVM keeps in registers.
  Value startReduction(BlockReduceOp op, int64_t width);
  BlockReduceOp getReduction(unsigned result) {
    return getYielded(fusion, result).getDefiningOp<BlockReduceOp>();
  }
  Value getResultBuffer(unsigned result) {
    return context.buffers[fusion.getNumOperands() + result];
  }
  /// The vector widths that make up a segment.
  SmallVector<int64_t, 2> getWidths() const;

  void emitTask(Value task);
  void emitRow();
  /// Visits the vectors that the task has of a row.
  void forEachVector(
      function_ref<void(Value start, Value step, int64_t width)> visit);
  void startColumns(unsigned result);
  /// Prefetches for the first stage, at a later segment or else the last.
  void prefetch(Value first, Value step, int64_t width,
                BodyEmitter::Reads reads);
  void emitVector(const Stage &stage, Value start, Value step, int64_t width);

  FusionOp fusion;
  LaneBuilder b;
  Stages stages;
  CPUTiling tiling;
  int64_t lanes, columns;
  KernelContext context;
  Block *entry = nullptr;

  // Where the walk is.
  Range segments, vectors;
  /// `block` numbers the tiles of rows, across batches.
  Value block, row;

  // On the stack.
  DenseMap<std::pair<Value, int64_t>, Value> accumulators;
  llvm::MapVector<Value, Value> keptRows;
  llvm::MapVector<unsigned, Value> columnSums;
};
} // namespace

KernelWalk::Range KernelWalk::takeTile(Value &task, Tiles tiles) {
  if (tiles.number() == 1)
    return {b.index(0), b.index(tiles.count)};
  Value begin = b.multiply(b.remainder(task, tiles.number()), tiles.size);
  task = b.divide(task, tiles.number());
  return {begin,
          b.apply<arith::MinSIOp>(b.add(begin, tiles.size), tiles.count)};
}

void KernelWalk::loop(Range range, function_ref<void(Value)> body) {
  if (matchPattern(range.begin, m_Zero()) && matchPattern(range.end, m_One()))
    return body(range.begin);
  auto op = b.create<scf::ForOp>(range.begin, range.end, b.index(1));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.getBody());
  body(op.getInductionVar());
  hoistUniformValues(op);
}

Value KernelWalk::allocate(Type element, int64_t count) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(entry);
  return b.create<LLVM::AllocaOp>(b.getType<LLVM::LLVMPointerType>(), element,
                                  b.index(count), /*alignment=*/64);
}

Value KernelWalk::startReduction(BlockReduceOp op, int64_t width) {
  Value identity =
      b.spread(emitIdentity(b, op.getKind(), elementTypeOf(op)), width);
  Value slot = allocate(identity.getType(), 1);
  b.store(slot, b.index(0), identity);
  return slot;
}

SmallVector<int64_t, 2> KernelWalk::getWidths() const {
  SmallVector<int64_t, 2> widths;
  if (tiling.segment >= lanes)
    widths.push_back(lanes);
  if (tiling.segment % lanes != 0)
    widths.push_back(tiling.segment % lanes);
  return widths;
}

void KernelWalk::prefetch(Value first, Value step, int64_t width,
                          BodyEmitter::Reads reads) {
  auto elements = static_cast<int64_t>(fusion.getRows()) * columns;
  BodyEmitter ahead(b, context,
                    b.apply<arith::MinSIOp>(first, elements - tiling.segment),
                    step, width);
  for (Value sink : getSinks(fusion, stages.passes.front()))
    ahead.prefetch(sink, reads);
}

void KernelWalk::emitVector(const Stage &stage, Value start, Value step,
                            int64_t width) {
  Value first = b.add(b.multiply(row, columns), start),
        column = b.add(start, step);
  if (tiling.lookahead > 0)
    prefetch(b.add(first, tiling.lookahead), step, width,
             BodyEmitter::Reads::ThroughViews);
  if (tiling.prefetchesNextRow && &stage == &stages.passes[1])
    prefetch(b.add(first, columns), step, width, BodyEmitter::Reads::All);
  BodyEmitter body(b, context, first, step, width);
  for (auto [value, buffer] : keptRows)
    if (!llvm::is_contained(stage.kept, value))
      body.provide(value, b.load(buffer, b.getF32Type(), column, width));
  // Every load comes before every store, so a result may overwrite an input.
  for (Value sink : getSinks(fusion, stage))
    body.get(sink);
  auto get = [&](Value value) { return b.spread(body.get(value), width); };
  auto accumulate = [&](BlockReduceOp op, Value buffer, Value position) {
    Value total = b.load(buffer, elementTypeOf(op), position, width);
    b.store(buffer, position,
            emitCombine(b, op.getKind(), get(op.getInput()), total));
  };

  for (Value value : stage.kept)
    b.store(keptRows[value], column, get(value));
  for (BlockReduceOp op : stage.rowReductions)
    accumulate(op, accumulators.at({op, width}), b.index(0));
  for (unsigned result : stage.elementResults)
    b.store(getResultBuffer(result), b.add(first, step),
            get(getYielded(fusion, result)));
  for (unsigned result : stage.columnResults) {
    if (Value sums = columnSums.lookup(result))
      accumulate(getReduction(result), sums, b.index(0));
    else
      accumulate(getReduction(result), getResultBuffer(result),
                 b.add(b.multiply(block, columns), column));
  }
}

void KernelWalk::forEachVector(
    function_ref<void(Value start, Value step, int64_t width)> visit) {
  int64_t rest = tiling.segment % lanes, whole = tiling.segment - rest;
  loop(segments, [&](Value segment) {
    Value start = b.multiply(segment, tiling.segment);
    if (whole > 0)
      loop(vectors, [&](Value vector) {
        visit(start, b.multiply(vector, lanes), lanes);
      });
    if (rest == 0)
      return;
    OpBuilder::InsertionGuard guard(b);
    if (tiling.vectors.number() > 1) {
      Value isLast = b.compare(arith::CmpIPredicate::eq, vectors.end,
                               b.index(tiling.vectors.count));
      b.setInsertionPointToStart(b.create<scf::IfOp>(isLast).thenBlock());
    }
    visit(start, b.index(whole), rest);
  });
}

void KernelWalk::startColumns(unsigned result) {
  BlockReduceOp op = getReduction(result);
  // With rows of one vector, each sum would wait for its own store.
  if (columns == tiling.segment && columns <= lanes) {
    columnSums[result] = startReduction(op, columns);
    return;
  }
  Value identity = emitIdentity(b, op.getKind(), elementTypeOf(op));
  forEachVector([&](Value start, Value step, int64_t width) {
    b.store(getResultBuffer(result),
            b.add(b.multiply(block, columns), b.add(start, step)),
            b.spread(identity, width));
  });
}

void KernelWalk::emitRow() {
  for (const Stage &stage : stages.passes) {
    for (Value value : stage.kept)
      keptRows[value] = allocate(b.getF32Type(), columns);
    for (BlockReduceOp op : stage.rowReductions)
      for (int64_t width : getWidths())
        accumulators[{op, width}] = startReduction(op, width);
    forEachVector([&](Value start, Value step, int64_t width) {
      emitVector(stage, start, step, width);
    });
    for (BlockReduceOp op : stage.rowReductions) {
      Value total;
      for (int64_t width : getWidths()) {
        Value part =
            emitAcrossLanes(b, op.getKind(),
                            b.load(accumulators.at({op, width}),
                                   elementTypeOf(op), b.index(0), width));
        total = total ? emitCombine(b, op.getKind(), total, part) : part;
      }
      context.reduced[op] = total;
    }
  }
  BodyEmitter body(b, context, row, /*step=*/nullptr, /*lanes=*/0);
  for (unsigned result : stages.epilogueResults)
    b.store(getResultBuffer(result), row, body.get(getYielded(fusion, result)));
}

void KernelWalk::emitTask(Value task) {
  vectors = takeTile(task, tiling.vectors);
  segments = takeTile(task, tiling.segments);
  block = task;
  Range rows = takeTile(task, tiling.rows);
  Value above =
      tiling.batches > 1 ? b.multiply(task, tiling.rows.count) : b.index(0);
  for (const Stage &stage : stages.passes)
    for (unsigned result : stage.columnResults)
      startColumns(result);
  loop(rows, [&](Value rowInBatch) {
    row = b.add(rowInBatch, above);
    emitRow();
  });
  for (auto [result, sums] : columnSums)
    b.store(
        getResultBuffer(result), b.multiply(block, columns),
        b.load(sums, elementTypeOf(getReduction(result)), b.index(0), columns));
}

/// Leaves `b` in the function's body, which it returns.
static Block *startFunction(LaneBuilder &b, StringRef name, size_t streams) {
  SmallVector<Type> arguments = {b.getType<LLVM::LLVMPointerType>(),
                                 b.getI64Type(), b.getI64Type()};
  arguments.append(streams, b.getI32Type());
  auto function = b.create<LLVM::LLVMFuncOp>(
      name,
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), arguments),
      streams ? LLVM::Linkage::Internal : LLVM::Linkage::External);
  Block *entry = function.addEntryBlock(b);
  b.setInsertionPointToStart(entry);
  return entry;
}

int64_t KernelWalk::emit(StringRef name, ModuleOp kernels, size_t streams) {
  Type pointer = b.getType<LLVM::LLVMPointerType>();
  b.setInsertionPointToEnd(kernels.getBody());
  entry = startFunction(b, name, streams);

  llvm::append_range(context.streams, entry->getArguments().take_back(streams));
  context.segment = tiling.segment;
  context.laneIndexType = chooseLaneIndexType(fusion);
  for (int32_t i :
       llvm::seq<int32_t>(fusion.getNumOperands() + fusion.getNumResults()))
    context.buffers.push_back(b.create<LLVM::LoadOp>(
        pointer, b.create<LLVM::GEPOp>(pointer, pointer, entry->getArgument(0),
                                       ArrayRef<LLVM::GEPArg>{i})));
  Range tasks{entry->getArgument(1), entry->getArgument(2)};
  // A kernel is never called for no task.
  if (tiling.tasks() == 1)
    tasks = {b.index(0), b.index(1)};
  loop(tasks, [&](Value task) { emitTask(task); });
  b.create<LLVM::ReturnOp>(ValueRange());
  return tiling.tasks();
}

int64_t demi::emitCPUKernel(FusionOp fusion, StringRef name, int64_t lanes,
                            ModuleOp kernels, size_t streams) {
  return KernelWalk(fusion, lanes).emit(name, kernels, streams);
}

void demi::emitCPUCall(Operation *callee, StringRef name,
                       ArrayRef<uint64_t> streams) {
  LaneBuilder b(callee->getContext());
  b.setInsertionPointAfter(callee);
  Block *entry = startFunction(b, name, /*streams=*/0);
  SmallVector<Value> arguments(entry->getArguments());
  for (uint64_t stream : streams)
    arguments.push_back(
        b.constant(b.getI32IntegerAttr(static_cast<int32_t>(stream))));
  b.create<LLVM::CallOp>(cast<LLVM::LLVMFuncOp>(callee), arguments);
  b.create<LLVM::ReturnOp>(ValueRange());
}
