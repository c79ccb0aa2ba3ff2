//===- GPUTiling.cpp - How a kernel is spread over threads ----------------===//
//
// Every kernel here waits for memory, so the aim is to have enough bytes on
// their way: tens of kilobytes for each multiprocessor.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/GPUTiling.h"

#include "passes/Fusion/GPULimits.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using llvm::divideCeilSigned;

static constexpr int64_t blockThreads = 256;
/// Rows that share a block also wait for each other at its barriers.
static constexpr int64_t rowBlockThreads = 128;
/// With more, a thread would have fewer than 128 registers.
static constexpr int64_t mostBlockThreads = 512;
/// About half of what an H100 holds at once.
static constexpr int64_t enoughThreads = 1 << 17;

static int64_t ceilPowerOf2(int64_t value) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(value));
}

static int64_t wholeWarps(int64_t threads) {
  return divideCeilSigned(threads, warpSize) * warpSize;
}

/// The bytes of `tensors` for each element that the kernel visits. Those that
/// are much smaller stay in the cache, and count for nothing.
static int64_t bytesPerElement(FusionOp fusion, ValueRange tensors,
                               bool onlyNarrow = false) {
  auto elements = static_cast<int64_t>(fusion.getRows() * fusion.getColumns());
  int64_t total = 0;
  for (Value tensor : tensors) {
    int64_t bytes = bytesOf(tensor.getType()) / sizeOf(tensor);
    if (4 * sizeOf(tensor) > elements && (!onlyNarrow || bytes < 4))
      total += bytes;
  }
  return total;
}

/// 16 bytes of half types, unless these are a fifth of the traffic or less:
/// wide FP32 vectors would then coalesce worse for little gain.
static int64_t chooseLanes(FusionOp fusion) {
  SmallVector<Value> tensors(fusion.getInputs());
  llvm::append_range(tensors, fusion.getResults());
  int64_t narrow = bytesPerElement(fusion, tensors, /*onlyNarrow=*/true);
  int64_t lanes = narrow * 5 > bytesPerElement(fusion, tensors) ? 8 : 4;
  return fitLanes(lanes, static_cast<int64_t>(fusion.getColumns()));
}

GPUTiling::GPUTiling(FusionOp fusion) : lanes(chooseLanes(fusion)) {
  auto allRows = static_cast<int64_t>(fusion.getRows());
  std::optional<Tiles> reduced = getReducedRows(fusion);
  rows = reduced.value_or(Tiles{allRows, 1});
  batches = allRows / rows.count;
  vectors.count = static_cast<int64_t>(fusion.getColumns()) / lanes;

  // How many vectors make 64 bytes. A long body needs the registers itself.
  int64_t loaded = lanes * bytesPerElement(fusion, fusion.getInputs());
  int64_t inFlight =
      std::clamp<int64_t>(64 / std::max<int64_t>(loaded, 1), 1, 4);
  if (fusion.getBody().front().getOperations().size() > 96)
    inFlight = 1;

  switch (fusion.getSchedule()) {
  case Schedule::Map:
    tileMap(inFlight);
    break;
  case Schedule::Row:
    tileRows(inFlight, reduced.has_value());
    break;
  case Schedule::Column:
    tileColumns(inFlight);
    break;
  }
}

void GPUTiling::tileMap(int64_t inFlight) {
  width = std::min(blockThreads, wholeWarps(vectors.count));
  if (inFlight > 1 && vectors.count >= 4 * enoughThreads)
    slots = 2;
  vectors.size = width * slots;
}

void GPUTiling::tileRows(int64_t inFlight, bool reducesColumns) {
  vectors.size = vectors.count;
  if (vectors.count * lanes > longestResidentRow) {
    width = mostBlockThreads;
    // Four take more registers, and are no faster on an H200.
    slots = std::min<int64_t>(inFlight, 2);
    return;
  }
  // A thread holds up to 16 elements of a row, or 8 if it needs as many
  // registers again for each column sum.
  int64_t mostSlots = (reducesColumns ? 8 : 16) / lanes;
  if (vectors.count <= warpSize)
    width = ceilPowerOf2(vectors.count);
  else
    width = std::min(wholeWarps(divideCeilSigned(vectors.count, mostSlots)),
                     mostBlockThreads);
  // A few more warps are better than a slot that is partly idle.
  for (int64_t wider = width;
       wider >= warpSize && wider <= std::min(2 * width, mostBlockThreads);
       wider += warpSize)
    if (vectors.count % wider == 0) {
      width = wider;
      break;
    }
  slots = divideCeilSigned(vectors.count, width);

  int64_t available = reducesColumns ? rows.size : rows.count;
  height = std::clamp<int64_t>(rowBlockThreads / width, 1, available);
  // A shuffle needs whole warps.
  height = wholeWarps(width * height) / width;
  if (!reducesColumns)
    rows.size = height;
}

void GPUTiling::tileColumns(int64_t inFlight) {
  // Threads that share a column must add up their sums, so there are only as
  // many as it takes to fill the GPU. At least 128 bytes of a row stay
  // together.
  int64_t leastWidth = std::min<int64_t>(vectors.count, 8);
  int64_t sums = batches * rows.number() * vectors.count;
  while (2 * height <= rows.size &&
         2 * height * leastWidth <= mostBlockThreads &&
         (height * sums < enoughThreads ||
          2 * height * vectors.count <= blockThreads))
    height *= 2;
  int64_t widest = std::max(blockThreads / height, leastWidth);
  width =
      divideCeilSigned(vectors.count, divideCeilSigned(vectors.count, widest));
  vectors.size = width;
  depth = std::min(inFlight, divideCeilSigned(rows.size, height));
}
