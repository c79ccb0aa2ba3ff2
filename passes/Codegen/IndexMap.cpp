//===- IndexMap.cpp - Where a view finds its elements ---------------------===//

#include "passes/Codegen/IndexMap.h"

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

void IndexMap::append(Axis axis) {
  if (axis.size == 1)
    return;
  if (!axes.empty() && axes.back().isWhole() && axis.isWhole() &&
      axes.back().stride == axis.stride * axis.size)
    axis = {axes.pop_back_val().size * axis.size, axis.stride};
  axes.push_back(axis);
}

IndexMap::IndexMap(Operation *op, unsigned operand) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  if (auto iota = dyn_cast<IotaOp>(op)) {
    for (auto [axis, size] : llvm::enumerate(shape))
      append({size, axis == iota.getAxis()});
    return;
  }

  ArrayRef<int64_t> source = shapeOf(op->getOperand(operand));
  SmallVector<int64_t> strides = computeSuffixProduct(source);
  if (auto gather = dyn_cast<GatherOp>(op)) {
    int64_t extent = shapeOf(gather.getInput())[gather.getAxis()];
    int64_t inner =
        computeSuffixProduct(shapeOf(gather.getInput()))[gather.getAxis()];
    bool isTable = operand == 0;
    append({sizeOf(gather.getInput()) / extent / inner,
            isTable ? extent * inner : 0});
    append({sizeOf(gather.getIndices()), !isTable});
    append({inner, isTable});
    if (isTable)
      lookup = {extent, inner};
    return;
  }

  for (auto [i, size] : llvm::enumerate(shape)) {
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      append({size, strides[transpose.getPermutation()[i]]});
    } else if (auto slice = dyn_cast<SliceOp>(op)) {
      offset += slice.getStarts()[i] * strides[i];
      append({size, slice.getSteps()[i] * strides[i]});
    } else if (auto pad = dyn_cast<PadOp>(op)) {
      append(
          {size, strides[i], source[i], pad.getStarts()[i], pad.getSteps()[i]});
    } else if (auto concat = dyn_cast<ConcatOp>(op);
               concat && i == concat.getAxis()) {
      int64_t start = 0;
      for (Value earlier : concat.getInputs().take_front(operand))
        start += shapeOf(earlier)[i];
      append({size, strides[i], source[i], start});
    } else {
      append({size, source[i] == size ? strides[i] : 0});
    }
  }
}

/// The segment advances by `pace` places along `moving`. It stays aligned if
/// all else moves its start by whole blocks, or by less than one stride in all.
bool IndexMap::staysAligned(const Axis &moving, int64_t pace,
                            int64_t segment) const {
  int64_t stride = pace * moving.stride, block = stride * segment;
  if (stride <= 0)
    return false;
  int64_t drift = offset % block + (pace - 1) * moving.stride;
  for (const Axis &axis : llvm::concat<const Axis>(axes, ArrayRef(lookup))) {
    if (&axis == &moving || axis.stride % block == 0)
      continue;
    if (axis.stride < 0)
      return false;
    drift += axis.stride * (axis.count - 1);
  }
  return drift < stride;
}

Spacing IndexMap::follow(Spacing spacing, int64_t segment) const {
  if (spacing.isUniform() ||
      llvm::all_of(axes, [](Axis axis) { return axis.stride == 0; }))
    return {0};
  if (!spacing.stride || !spacing.isAligned)
    return {};
  // Find the one axis along which the whole segment runs.
  int64_t below = 1;
  for (const Axis &axis : llvm::reverse(axes)) {
    int64_t pace = *spacing.stride / below, span = pace * segment;
    if (*spacing.stride % below != 0)
      break;
    if (axis.size % span == 0) {
      if (axis.step != 1 || axis.start % span != 0 || axis.count % span != 0)
        break;
      return {pace * axis.stride, staysAligned(axis, pace, segment)};
    }
    below *= axis.size;
  }
  return {};
}

std::optional<IndexMap::Run> IndexMap::findRun(Spacing spacing,
                                               int64_t segment) const {
  if (spacing.stride != 1 || !spacing.isAligned || axes.empty())
    return std::nullopt;
  const Axis &last = axes.back();
  if (last.size != segment || last.stride != 1 || last.step != 1 ||
      last.isWhole())
    return std::nullopt;
  return Run{last.start, last.count};
}

IndexMap::Mapped IndexMap::apply(LaneBuilder &b, Value position) const {
  Mapped mapped{b.integer(position, offset), nullptr};
  auto require = [&](Value holds) {
    mapped.isInside = mapped.isInside
                          ? b.apply<arith::AndIOp>(mapped.isInside, holds)
                          : holds;
  };
  int64_t below = 1;
  for (const Axis &axis : llvm::reverse(axes)) {
    int64_t divisor = std::exchange(below, below * axis.size);
    if (axis.stride == 0)
      continue;
    Value place = b.divide(position, divisor);
    if (&axis != &axes.front())
      place = b.remainder(place, axis.size);
    if (!axis.isWhole()) {
      Value distance = b.add(place, -axis.start);
      place = b.apply<arith::DivSIOp>(distance, axis.step);
      if (axis.step != 1)
        require(b.compare(arith::CmpIPredicate::eq,
                          b.multiply(place, axis.step), distance));
      require(b.compare(arith::CmpIPredicate::ult, place,
                        b.integer(place, axis.count)));
    }
    mapped.position = b.add(b.multiply(place, axis.stride), mapped.position);
  }
  if (mapped.isInside)
    mapped.position =
        b.select(mapped.isInside, mapped.position, b.integer(position, 0));
  return mapped;
}
