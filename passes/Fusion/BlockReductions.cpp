//===- BlockReductions.cpp - Reductions that kernels can run --------------===//

#include "passes/Fusion/BlockReductions.h"

#include "passes/Fusion/GPULimits.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
struct Grain {
  /// About the least work that pays for a task and its partial result.
  int64_t elements, rows;
  int64_t enoughTasks;
  /// With this many, rows are tasks enough without being cut.
  int64_t enoughRows;
};
} // namespace

static constexpr Grain cpuGrain{1 << 14, 32, 64, 8};
static constexpr Grain gpuGrain{longestResidentRow, 16, 512, 128};

static Tensor reduceBlocks(ReduceKind kind, Tensor x, int64_t blocks) {
  return x.builder().make<BlockReduceOp>(
      x.type().clone({x.dim(0), blocks, x.dim(2)}), kind, x.value());
}

/// A divisor of `length` that makes a good row, or else `length`.
static int64_t findPiece(int64_t length, const Grain &grain) {
  for (int64_t multiple : {16, 1})
    for (int64_t piece = grain.elements; piece >= 256; piece -= multiple)
      if (length % piece == 0)
        return piece;
  return length;
}

/// `[batch, length, columns] -> [batch, 1, columns]`.
static Tensor reduceMiddle(ReduceKind kind, Tensor x, const Grain &grain) {
  int64_t batch = x.dim(0), length = x.dim(1), columns = x.dim(2);
  if (columns == 1) {
    int64_t piece = findPiece(length, grain);
    if (batch < grain.enoughRows && length >= 4 * grain.elements &&
        piece < length) {
      Tensor pieces = reshape(x, {x.size() / piece, piece, 1});
      x = reshape(reduceBlocks(kind, pieces, 1), {batch, length / piece, 1});
    }
    return reduceBlocks(kind, x, 1);
  }
  int64_t blocks = std::min({length * columns / grain.elements,
                             length / grain.rows, grain.enoughTasks / batch});
  // Long columns are cut even so, since a plain sum loses digits.
  blocks = std::max(blocks, length / 4096);
  if (blocks > 1)
    x = reduceBlocks(
        kind, x,
        llvm::divideCeilSigned(length, llvm::divideCeilSigned(length, blocks)));
  return reduceBlocks(kind, x, 1);
}

Tensor demi::reduceInBlocks(TensorBuilder &builder, ReduceOp op, bool gpu) {
  Tensor x = builder.wrap(op.getInput());
  if (isHalf(x))
    x = plannedCast(x, builder.getF32Type());
  Shape shape(x.shape());
  ArrayRef<int64_t> target = shapeOf(op);
  // One run of adjacent reduced axes at a time, from the innermost.
  for (size_t end = shape.size(); end > 0; --end) {
    if (shape[end - 1] == target[end - 1])
      continue;
    int64_t columns = end < shape.size()
                          ? computeProduct(ArrayRef(shape).drop_front(end))
                          : 1;
    int64_t length = 1;
    for (size_t axis = end; axis > 0 && target[axis - 1] == 1; --axis)
      length *= std::exchange(shape[axis - 1], 1);
    x = reduceMiddle(op.getKind(),
                     reshape(x, {x.size() / length / columns, length, columns}),
                     gpu ? gpuGrain : cpuGrain);
  }
  return plannedCast(reshape(x, target), elementTypeOf(op));
}
