//===- Stages.cpp - The passes of a kernel over a row ---------------------===//

#include "passes/Codegen/Stages.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// What a kernel may take of a thread's stack.
static constexpr int64_t keptBytes = 512 << 10;

std::optional<Tiles> demi::getReducedRows(FusionOp fusion) {
  for (auto reduction : fusion.getBody().getOps<BlockReduceOp>()) {
    int64_t rows = shapeOf(reduction.getInput())[1];
    if (!reduction.reducesRows())
      return Tiles{rows, llvm::divideCeilSigned(rows, shapeOf(reduction)[1])};
  }
  return std::nullopt;
}

StringRef demi::getScheduleName(Operation *launch) {
  if (auto fusion = dyn_cast<FusionOp>(launch))
    return stringifyEnum(fusion.getSchedule());
  if (isa<LookupOp, NumberRowsOp>(launch))
    return launch->getName().stripDialect();
  return isa<ScatterAddOp>(launch) ? "scatter" : "pool";
}

Value demi::getYielded(FusionOp fusion, unsigned result) {
  return fusion.getBody().front().getTerminator()->getOperand(result);
}

SmallVector<Value> demi::getSinks(FusionOp fusion, const Stage &stage) {
  SmallVector<Value> sinks;
  for (BlockReduceOp reduction : stage.rowReductions)
    sinks.push_back(reduction.getInput());
  for (unsigned result : stage.elementResults)
    sinks.push_back(getYielded(fusion, result));
  for (unsigned result : stage.columnResults)
    sinks.push_back(getYielded(fusion, result).getDefiningOp()->getOperand(0));
  return sinks;
}

/// Whether `value` is as quick to get again as to read from the stack.
static bool isMereLoad(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || isa<ConstantOp, IotaOp, BroadcastOp>(op))
    return true;
  return isa<CastOp, ReshapeOp, TransposeOp, SliceOp>(op) &&
         isMereLoad(op->getOperand(0));
}

static void chooseKept(FusionOp fusion, MutableArrayRef<Stage> passes) {
  DenseMap<Value, Stage *> firstComputedIn;
  auto room =
      static_cast<int64_t>(keptBytes / sizeof(float) / fusion.getColumns());
  for (Stage &stage : passes) {
    llvm::SetVector<Value> needed(llvm::from_range, getSinks(fusion, stage));
    for (size_t next = 0; next < needed.size(); ++next) {
      Value value = needed[next];
      if (isMereLoad(value))
        continue;
      Stage *first = firstComputedIn.try_emplace(value, &stage).first->second;
      if (llvm::is_contained(first->kept, value))
        continue;
      if (first != &stage && elementTypeOf(value).isF32() && room-- > 0) {
        first->kept.push_back(value);
        continue;
      }
      Operation *op = value.getDefiningOp();
      if (op->hasTrait<Pointwise>() || isa<ReshapeOp>(op))
        needed.insert_range(op->getOperands());
    }
  }
}

Stages::Stages(FusionOp fusion) {
  // The row reductions that must finish, one after another, before a value.
  DenseMap<Value, unsigned> depths;
  auto stageOf = [&](Value value) -> Stage & {
    passes.resize(std::max<size_t>(passes.size(), depths.lookup(value) + 1));
    return passes[depths.lookup(value)];
  };
  for (Operation &op : fusion.getBody().front().without_terminator()) {
    unsigned depth = 0;
    for (Value operand : op.getOperands())
      depth = std::max(depth, depths.lookup(operand));
    if (auto reduction = dyn_cast<BlockReduceOp>(op);
        reduction && reduction.reducesRows()) {
      stageOf(reduction.getInput()).rowReductions.push_back(reduction);
      ++depth;
    }
    depths[op.getResult(0)] = depth;
  }

  auto elements = static_cast<int64_t>(fusion.getRows() * fusion.getColumns());
  for (unsigned result : llvm::seq(fusion.getNumResults())) {
    Value value = getYielded(fusion, result);
    auto reduction = value.getDefiningOp<BlockReduceOp>();
    if (reduction && !reduction.reducesRows())
      stageOf(value).columnResults.push_back(result);
    else if (!reduction && sizeOf(value) == elements)
      stageOf(value).elementResults.push_back(result);
    else
      epilogueResults.push_back(result);
  }
  chooseKept(fusion, passes);
}
