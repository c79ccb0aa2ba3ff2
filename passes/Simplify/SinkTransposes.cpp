//===- SinkTransposes.cpp - Move transposes toward results ----------------===//

#include "passes/Simplify/SinkTransposes.h"

#include "dialects/demi/Tensor.h"
#include "passes/Precision/Safety.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi::ir;

using Permutation = ArrayRef<int64_t>;

static SmallVector<int64_t> swapLastTwo(Permutation permutation) {
  SmallVector<int64_t> swapped(permutation);
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  return swapped;
}

static SmallVector<int64_t> matrixTransposition(int64_t rank) {
  return swapLastTwo(llvm::to_vector(llvm::seq(rank)));
}

/// Whether it is `[0, n, 1, ..., n - 1]`, which follows every convolution.
static bool movesChannelsFirst(Permutation permutation) {
  int64_t rank = std::ssize(permutation);
  return rank >= 3 && permutation[0] == 0 && permutation[1] == rank - 1 &&
         llvm::is_sorted(permutation.drop_front(2));
}

/// Whether `value` can be had without `permutation` at no cost.
static bool undoesFreely(Value value, Permutation permutation) {
  if (auto transposed = value.getDefiningOp<TransposeOp>())
    return transposed.getPermutation() == permutation;
  return getSplatValue(value) || value.getDefiningOp<BroadcastOp>();
}

/// Transposes the small side of a broadcast.
static Tensor transposeEarly(Tensor x, Permutation permutation) {
  auto repeated = x.value().getDefiningOp<BroadcastOp>();
  if (!repeated)
    return transpose(x, permutation);
  return broadcast(
      transpose(x.builder().wrap(repeated.getInput()), permutation),
      applyPermutation(x.shape(), permutation));
}

/// Restates the attributes of `op` for operands transposed by `permutation`.
static void permuteAttributes(Operation *op, Permutation permutation) {
  auto permutePart = [&](auto part) {
    part.setStarts(applyPermutation(part.getStarts(), permutation));
    part.setSteps(applyPermutation(part.getSteps(), permutation));
  };
  if (auto slice = dyn_cast<SliceOp>(op))
    permutePart(slice);
  else if (auto pad = dyn_cast<PadOp>(op))
    permutePart(pad);
  else if (auto concat = dyn_cast<ConcatOp>(op))
    concat.setAxis(invertPermutationVector(permutation)[concat.getAxis()]);
}

static void sinkThrough(Operation *op) {
  auto operands = op->getOperands();
  auto found = llvm::find_if(
      operands, [](Value value) { return value.getDefiningOp<TransposeOp>(); });
  if (found == operands.end())
    return;
  Permutation permutation =
      (*found).getDefiningOp<TransposeOp>().getPermutation();
  // One transpose of an input is a fair price for a channels-last network.
  if (!movesChannelsFirst(permutation) &&
      !llvm::all_of(operands, [&](Value value) {
        return undoesFreely(value, permutation);
      }))
    return;

  TensorBuilder b(op);
  SmallVector<int64_t> inverse = invertPermutationVector(permutation);
  auto undone = llvm::map_to_vector(operands, [&](Value value) -> Value {
    return transposeEarly(b.wrap(value), inverse);
  });
  Value result = op->getResult(0);
  Operation *moved = b.clone(*op);
  moved->setOperands(undone);
  moved->getResult(0).setType(
      typeOf(result).clone(applyPermutation(shapeOf(result), inverse)));
  permuteAttributes(moved, inverse);
  result.replaceAllUsesWith(
      transpose(b.wrap(moved->getResult(0)), permutation));
}

/// Resizing and mirrored padding look up rows and columns. With the channels
/// last, they and their gradients move whole pixels.
static void sinkThroughGather(GatherOp op) {
  auto transposed = op.getInput().getDefiningOp<TransposeOp>();
  if (!transposed || !movesChannelsFirst(transposed.getPermutation()) ||
      shapeOf(op.getIndices()).size() != 1 || op.getAxis() < 2)
    return;
  TensorBuilder b(op);
  Permutation permutation = transposed.getPermutation();
  Tensor picked = gather(b.wrap(transposed.getInput()), b.wrap(op.getIndices()),
                         permutation[op.getAxis()]);
  op.replaceAllUsesWith(transpose(picked, permutation).value());
}

/// For each channel of channels-last `x`, the mean of its group in its sample.
static Tensor meanByGroup(Tensor x, int64_t groups) {
  Tensor byChannel =
      mean(x, llvm::to_vector(llvm::seq<int64_t>(1, x.rank() - 1)));
  Tensor grouped = reshape(byChannel, {x.dim(0), groups, x.dim(-1) / groups});
  if (grouped.dim(2) == 1)
    return byChannel;
  return reshape(broadcast(mean(grouped, 2), grouped.shape()),
                 byChannel.shape());
}

/// Group and instance norm take a group's channels as one row. Channels-last
/// images have no such rows, so there the norm is spelled out with sums down
/// columns, which costs far less than transposing there and back.
static bool sinkThroughGroupNorm(ReshapeOp op) {
  auto norm = op.getInput().getDefiningOp<NormalizeOp>();
  auto transposed =
      norm ? stripReshapes(norm.getInput()).getDefiningOp<TransposeOp>()
           : nullptr;
  ArrayRef<int64_t> shape = shapeOf(op);
  // With three axes, this might be a layer norm of tokens.
  if (!transposed || shape.size() < 4 || shapeOf(transposed) != shape ||
      !movesChannelsFirst(transposed.getPermutation()))
    return false;
  int64_t rows = sizeOf(norm) / shapeOf(norm).back(), groups = rows / shape[0];
  if (rows % shape[0] != 0 || shape[1] % groups != 0)
    return false;

  TensorBuilder b(norm);
  Operation *before = norm->getPrevNode();
  Tensor x = b.wrap(transposed.getInput());
  Tensor centered = x - meanByGroup(x, groups);
  Tensor variance = meanByGroup(centered * centered, groups);
  Tensor y =
      centered * (1 / sqrt(variance + norm.getEpsilon().convertToFloat()));
  for (Operation *part = before->getNextNode(); part != norm;
       part = part->getNextNode())
    if (!isa<ConstantOp>(part))
      demi::Verdict{demi::PlacementProblem::Pin::Full, "assumed",
                    "it computes statistics"}
          .impose(part);
  op.replaceAllUsesWith(transpose(y, transposed.getPermutation()).value());
  return true;
}

/// A reshape of the batch axes alone commutes with transposing the matrices.
static void sinkThroughReshape(ReshapeOp op) {
  auto transposed = op.getInput().getDefiningOp<TransposeOp>();
  ArrayRef<int64_t> from = shapeOf(op.getInput()), to = shapeOf(op);
  if (!transposed || from.size() < 2 || to.size() < 2 ||
      from.take_back(2) != to.take_back(2) ||
      transposed.getPermutation() !=
          ArrayRef(matrixTransposition(std::ssize(from))))
    return;
  TensorBuilder b(op);
  op.replaceAllUsesWith(
      transpose(reshape(b.wrap(transposed.getInput()), swapLastTwo(to)),
                matrixTransposition(std::ssize(to)))
          .value());
}

/// Takes the part of a transpose that moves the last axis into the product.
/// What may be left of it moves whole rows, which is a cheap copy.
static bool absorb(OpOperand &operand) {
  auto transposed = operand.get().getDefiningOp<TransposeOp>();
  if (!transposed)
    return false;
  Permutation permutation = transposed.getPermutation();
  if (permutation.end()[-2] != std::ssize(permutation) - 1)
    return false;
  TensorBuilder b(transposed);
  operand.set(
      transpose(b.wrap(transposed.getInput()), swapLastTwo(permutation)));
  return true;
}

void demi::sinkTransposes(func::FuncOp function) {
  // Dropouts that share a mask must keep one layout.
  llvm::SmallDenseMap<uint64_t, int> sharers;
  for (DropoutOp dropout : function.getOps<DropoutOp>())
    ++sharers[dropout.getStream()];
  for (Operation &op : function.front()) {
    if (auto transposed = dyn_cast<TransposeOp>(op)) {
      TensorBuilder b(&op);
      if (op.getOperand(0).getDefiningOp<TransposeOp>())
        transposed.replaceAllUsesWith(transpose(b.wrap(transposed.getInput()),
                                                transposed.getPermutation())
                                          .value());
    } else if (auto reshaped = dyn_cast<ReshapeOp>(op)) {
      if (!sinkThroughGroupNorm(reshaped))
        sinkThroughReshape(reshaped);
    } else if (auto lookup = dyn_cast<GatherOp>(op)) {
      sinkThroughGather(lookup);
    } else if (auto product = dyn_cast<MatMulOp>(op)) {
      if (absorb(product.getLhsMutable()))
        product.setTransposeLhs(!product.getTransposeLhs());
      if (absorb(product.getRhsMutable()))
        product.setTransposeRhs(!product.getTransposeRhs());
    } else if (auto dropout = dyn_cast<DropoutOp>(op)) {
      if (sharers.lookup(dropout.getStream()) == 1)
        sinkThrough(&op);
    } else if (op.hasTrait<Pointwise>() ||
               isa<BroadcastOp, SliceOp, PadOp, ConcatOp, ReduceOp>(op)) {
      sinkThrough(&op);
    }
  }
}
