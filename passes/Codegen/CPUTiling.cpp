//===- CPUTiling.cpp - How a kernel is cut into tasks ---------------------===//

#include "passes/Codegen/CPUTiling.h"

#include "passes/Codegen/IndexMap.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Less work than this is not worth waking a thread for.
static constexpr int64_t taskElements = 8192;
/// A smaller kernel gains too little to repay the time that more code takes to
/// compile.
static constexpr int64_t leastInterleavedElements = 1 << 15;
/// A map that reads and writes more tensors waits for memory, and would only
/// run out of registers.
static constexpr int64_t mostInterleavedStreams = 5;
/// In registers.
static constexpr int64_t longSegment = 64;

namespace {
/// Estimates the instructions that a segment's length costs.
struct SegmentCost {
  static constexpr int64_t unevenCost = 40;

  void visit(Value value, Spacing spacing) {
    if (!visited.insert({value, spacing.getKey()}).second)
      return;
    ++(spacing.isUniform() ? perSegment : perVector);
    Operation *op = value.getDefiningOp();
    isStrided |= !op && !spacing.isUniform() && spacing.stride != 1;
    if (!op || isa<BlockReduceOp, RandomOp>(op))
      return;
    bool moves =
        isa<IotaOp>(op) || (op->hasTrait<View>() && !isa<ReshapeOp>(op));
    for (unsigned i :
         llvm::seq(std::max<unsigned>(op->getNumOperands(), moves))) {
      Spacing next = moves ? IndexMap(op, i).follow(spacing, segment) : spacing;
      if (!next.stride && isa<PadOp, ConcatOp>(op) && visitRun(op, i, spacing))
        continue;
      jumps |= isa<TransposeOp>(op) && next.stride == 1 &&
               sizeOf(value) >= leastPrefetchedElements;
      if (moves && next.stride)
        perSegment += 8;
      else if (moves)
        perVector += unevenCost, isUneven = true;
      if (i < op->getNumOperands())
        visit(op->getOperand(i), next);
    }
  }

  /// A part that is a run is a shorter segment, but for a vector at each end.
  bool visitRun(Operation *op, unsigned part, Spacing spacing) {
    std::optional<IndexMap::Run> run =
        IndexMap(op, part).findRun(spacing, segment);
    if (!run)
      return false;
    SegmentCost inner{run->count, lanes};
    inner.visit(op->getOperand(part), spacing);
    perSegment += inner.total() + 2 * unevenCost;
    isUneven = true;
    return true;
  }

  int64_t total() const {
    return perSegment + perVector * llvm::divideCeilSigned(segment, lanes);
  }
  double perElement() const {
    return static_cast<double>(total()) / static_cast<double>(segment);
  }

  int64_t segment, lanes;
  int64_t perSegment = 4, perVector = 0;
  bool isUneven = false, isStrided = false, jumps = false;
  DenseSet<std::pair<Value, std::pair<int64_t, int>>> visited = {};
};
} // namespace

static SegmentCost estimate(FusionOp fusion, const Stages &stages,
                            int64_t segment, int64_t lanes) {
  SegmentCost cost{segment, lanes};
  for (const Stage &stage : stages.passes)
    for (Value sink : getSinks(fusion, stage))
      cost.visit(sink, {1, /*isAligned=*/true});
  return cost;
}

/// The divisor of the row's length that costs least for each element.
static SegmentCost chooseSegment(FusionOp fusion, const Stages &stages,
                                 int64_t lanes) {
  auto columns = static_cast<int64_t>(fusion.getColumns());
  SegmentCost best = estimate(fusion, stages, columns, lanes);
  if (!best.isUneven)
    return best;
  for (int64_t divisor = 2; divisor * divisor <= columns; ++divisor) {
    if (columns % divisor != 0)
      continue;
    for (int64_t segment : {columns / divisor, divisor})
      if (SegmentCost cost = estimate(fusion, stages, segment, lanes);
          cost.perElement() < best.perElement())
        best = std::move(cost);
  }
  return best;
}

/// How many registers a vector takes. Each op on one waits for the op before,
/// and a processor looks too little ahead to overlap the turns of a long loop.
/// Ops on several registers are that many independent chains, and sums too.
static int64_t chooseInterleaving(FusionOp fusion, const SegmentCost &cost) {
  auto elements = static_cast<int64_t>(fusion.getRows() * fusion.getColumns());
  auto isStream = [&](Value value) { return sizeOf(value) == elements; };
  int64_t streams = llvm::count_if(fusion.getInputs(), isStream) +
                    llvm::count_if(fusion.getResults(), isStream);
  if (cost.isUneven || cost.isStrided || elements < leastInterleavedElements ||
      (fusion.getSchedule() == Schedule::Map &&
       streams > mostInterleavedStreams))
    return 1;
  int64_t whole = cost.segment / cost.lanes, registers = 4;
  // What is left over is a second copy of the body, which only a long segment
  // repays.
  while (registers > 1 && whole < longSegment &&
         (whole == 0 || whole % registers != 0))
    registers /= 2;
  return registers;
}

/// A processor prefetches along a few streams, and so cannot foresee the short
/// segments that a transpose picks from all over its input.
static int64_t chooseLookahead(FusionOp fusion, const SegmentCost &cost) {
  constexpr int64_t longestJumpingSegment = 128, distance = 512;
  if (fusion.getSchedule() != Schedule::Map || !cost.jumps ||
      cost.segment > longestJumpingSegment)
    return 0;
  return distance / cost.segment * cost.segment;
}

/// Memory would otherwise rest while the later stages work from the cache,
/// which must then hold two rows.
static bool shouldPrefetchNextRow(FusionOp fusion, const Stages &stages) {
  constexpr uint64_t longestRow = 1 << 16;
  return stages.passes.size() > 1 && fusion.getRows() > 1 &&
         fusion.getColumns() <= longestRow;
}

CPUTiling::CPUTiling(FusionOp fusion, const Stages &stages,
                     int64_t registerLanes) {
  SegmentCost cost = chooseSegment(fusion, stages, registerLanes);
  segment = cost.segment;
  lanes = registerLanes * chooseInterleaving(fusion, cost);
  lookahead = chooseLookahead(fusion, cost);
  prefetchesNextRow = shouldPrefetchNextRow(fusion, stages);

  auto columns = static_cast<int64_t>(fusion.getColumns());
  auto allRows = static_cast<int64_t>(fusion.getRows());
  rows = getReducedRows(fusion).value_or(
      Tiles{allRows, llvm::divideCeilSigned(taskElements, columns)});
  batches = allRows / rows.count;

  // Rows are cut only where there are too few of them to go round.
  int64_t width = columns;
  if (fusion.getSchedule() != Schedule::Row && batches * rows.number() < 16)
    width = std::max(taskElements / std::min(rows.size, rows.count),
                     16 * registerLanes);
  segments = {columns / segment, std::max<int64_t>(width / segment, 1)};
  vectors = {std::max<int64_t>(segment / lanes, 1),
             llvm::divideCeilSigned(width, lanes)};
}
