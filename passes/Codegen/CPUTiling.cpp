//===- CPUTiling.cpp - How a kernel is cut into tasks ---------------------===//

#include "passes/Codegen/CPUTiling.h"

#include "passes/Codegen/IndexMap.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Less work than this is not worth waking a thread for.
static constexpr int64_t taskElements = 8192;

namespace {
/// Estimates the instructions that a segment's length costs.
struct SegmentCost {
  void visit(Value value, Spacing spacing) {
    if (!visited.insert({value, spacing.getKey()}).second)
      return;
    ++(spacing.isUniform() ? perSegment : perVector);
    Operation *op = value.getDefiningOp();
    if (!op || isa<BlockReduceOp, RandomOp>(op))
      return;
    bool moves =
        isa<IotaOp>(op) || (op->hasTrait<View>() && !isa<ReshapeOp>(op));
    for (unsigned i :
         llvm::seq(std::max<unsigned>(op->getNumOperands(), moves))) {
      Spacing next = moves ? IndexMap(op, i).follow(spacing, segment) : spacing;
      if (moves && next.stride)
        perSegment += 8;
      else if (moves)
        perVector += 40, isUneven = true;
      if (i < op->getNumOperands())
        visit(op->getOperand(i), next);
    }
  }

  int64_t segment;
  int64_t perSegment = 4, perVector = 0;
  bool isUneven = false;
  DenseSet<std::pair<Value, std::pair<int64_t, int>>> visited = {};
};
} // namespace

/// The divisor of the row's length that costs least for each element.
static int64_t chooseSegment(FusionOp fusion, const Stages &stages,
                             int64_t lanes) {
  auto estimate = [&](int64_t segment) {
    SegmentCost cost{segment};
    for (const Stage &stage : stages.passes)
      for (Value sink : getSinks(fusion, stage))
        cost.visit(sink, {1, /*isAligned=*/true});
    int64_t total = cost.perSegment +
                    cost.perVector * llvm::divideCeilSigned(segment, lanes);
    return std::pair(static_cast<double>(total) / static_cast<double>(segment),
                     cost.isUneven);
  };
  auto columns = static_cast<int64_t>(fusion.getColumns()), best = columns;
  auto [least, isUneven] = estimate(columns);
  for (int64_t divisor = 2; isUneven && divisor * divisor <= columns;
       ++divisor) {
    if (columns % divisor != 0)
      continue;
    for (int64_t segment : {columns / divisor, divisor})
      if (double cost = estimate(segment).first; cost < least)
        least = cost, best = segment;
  }
  return best;
}

CPUTiling::CPUTiling(FusionOp fusion, const Stages &stages, int64_t lanes)
    : segment(chooseSegment(fusion, stages, lanes)) {
  auto columns = static_cast<int64_t>(fusion.getColumns());
  auto allRows = static_cast<int64_t>(fusion.getRows());
  rows = getReducedRows(fusion).value_or(
      Tiles{allRows, llvm::divideCeilSigned(taskElements, columns)});
  batches = allRows / rows.count;

  // Rows are cut only where there are too few of them to go round.
  int64_t width = columns;
  if (fusion.getSchedule() != Schedule::Row && batches * rows.number() < 16)
    width =
        std::max(taskElements / std::min(rows.size, rows.count), 16 * lanes);
  segments = {columns / segment, std::max<int64_t>(width / segment, 1)};
  vectors = {std::max<int64_t>(segment / lanes, 1),
             llvm::divideCeilSigned(width, lanes)};
}
