//===- StridedView.cpp - A chain of views, as strides ---------------------===//

#include "passes/Library/StridedView.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using Run = StridedView::Run;
using Axis = StridedView::Axis;

/// The runs of all axes, joined where one goes on as the other does.
static Axis flatten(const StridedView &view) {
  Axis runs;
  for (const Axis &axis : view.axes)
    for (Run run : axis) {
      if (!runs.empty() && runs.back().stride == run.stride * run.size)
        run.size *= runs.pop_back_val().size;
      runs.push_back(run);
    }
  return runs;
}

static bool regroup(StridedView &view, ArrayRef<int64_t> shape) {
  Axis runs = flatten(view);
  view.axes.assign(shape.size(), {});
  for (auto [axis, size] : llvm::reverse(llvm::zip(view.axes, shape)))
    for (int64_t missing = size; missing > 1;) {
      Run run = runs.pop_back_val();
      int64_t taken = std::min(missing, run.size);
      if (std::max(missing, run.size) % taken != 0)
        return false;
      axis.insert(axis.begin(), {taken, run.stride});
      if (taken < run.size)
        runs.push_back({run.size / taken, run.stride * taken});
      missing /= taken;
    }
  return true;
}

/// Keeps `count` consecutive places of one axis.
static bool narrow(StridedView &view, size_t index, int64_t start,
                   int64_t count) {
  Axis &axis = view.axes[index];
  if (count == view.getShape()[index])
    return true;
  if (axis.size() != 1)
    return false;
  view.offset += start * axis.front().stride;
  axis.front().size = count;
  if (count == 1)
    axis.clear();
  return true;
}

/// The one place that `op` looks up, if that is a constant inside its axis.
static std::optional<int64_t> getOnlyIndex(GatherOp op) {
  std::optional<double> index = getSplatValue(op.getIndices());
  if (!index || sizeOf(op.getIndices()) != 1 || *index < 0 ||
      *index >= static_cast<double>(shapeOf(op.getInput())[op.getAxis()]))
    return std::nullopt;
  return static_cast<int64_t>(*index);
}

static bool isStrided(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op))
    return getOnlyIndex(gather).has_value();
  if (auto slice = dyn_cast<SliceOp>(op))
    return llvm::all_of(slice.getSteps(), [](int64_t by) { return by == 1; });
  return isa<ReshapeOp, TransposeOp, BroadcastOp>(op);
}

static bool apply(StridedView &view, Operation *op) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](ReshapeOp) { return regroup(view, shape); })
      .Case([&](TransposeOp transpose) {
        view.transpose(transpose.getPermutation());
        return true;
      })
      .Case([&](BroadcastOp) {
        for (auto [axis, size] : llvm::zip(view.axes, shape))
          if (axis.empty() && size > 1)
            axis = {{size, 0}};
        return true;
      })
      .Case([&](SliceOp slice) {
        return llvm::all_of(llvm::seq(shape.size()), [&](size_t i) {
          return narrow(view, i, slice.getStarts()[i], shape[i]);
        });
      })
      .Case([&](GatherOp gather) {
        return narrow(view, gather.getAxis(), *getOnlyIndex(gather), 1) &&
               regroup(view, shape);
      })
      .Default([&](Operation *) {
        view.skipped.push_back(op);
        return true;
      });
}

StridedView StridedView::of(Value value, ArrayRef<int64_t> shape) {
  StridedView view{value};
  for (auto [size, stride] : llvm::zip(shape, computeSuffixProduct(shape)))
    view.axes.push_back(size == 1 ? Axis() : Axis{{size, stride}});
  return view;
}

StridedView StridedView::trace(Value value, ArrayRef<int64_t> shape,
                               function_ref<Value(Operation *)> skip) {
  SmallVector<Operation *> chain;
  Value base = value;
  while (Operation *op = base.getDefiningOp()) {
    Value source = isStrided(op) ? op->getOperand(0)
                   : skip        ? skip(op)
                                 : Value();
    if (!source)
      break;
    chain.push_back(op);
    base = source;
  }
  // Where strides cannot follow the whole chain, a later start may do.
  for (; !chain.empty(); base = chain.pop_back_val()->getResult(0)) {
    StridedView view = of(base, shapeOf(base));
    if (llvm::all_of(llvm::reverse(chain),
                     [&](Operation *op) { return apply(view, op); }) &&
        regroup(view, shape) && view.canBuild())
      return view;
  }
  return of(value, shape);
}

Shape StridedView::getShape() const {
  Shape shape(axes.size(), 1);
  for (auto [size, axis] : llvm::zip(shape, axes))
    for (Run run : axis)
      size *= run.size;
  return shape;
}

void StridedView::transpose(ArrayRef<int64_t> permutation) {
  applyPermutationToVector(axes, permutation);
}

void StridedView::dropRepeats() {
  for (Axis &axis : axes)
    if (llvm::all_of(axis, [](Run run) { return run.stride == 0; }))
      axis.clear();
}

namespace {
/// The reshape of a base that has an axis for each stride, and the slice of it.
struct Cut {
  Shape strides, extents, starts, counts;

  static std::optional<Cut> find(const StridedView &view) {
    Axis runs = flatten(view);
    llvm::erase_if(runs, [](Run run) { return run.stride == 0; });
    llvm::sort(runs, [](Run lhs, Run rhs) { return lhs.stride > rhs.stride; });
    if (runs.empty() || runs.back().stride != 1)
      runs.push_back({1, 1});
    Cut cut;
    int64_t span = sizeOf(view.base);
    for (auto [size, stride] : runs) {
      int64_t start = view.offset % span / stride;
      if (span % stride != 0 || start + size > span / stride)
        return std::nullopt;
      cut.strides.push_back(stride);
      cut.extents.push_back(std::exchange(span, stride) / stride);
      cut.starts.push_back(start);
      cut.counts.push_back(size);
    }
    return cut;
  }
};
} // namespace

bool StridedView::canBuild() const { return Cut::find(*this).has_value(); }

Tensor StridedView::build(TensorBuilder &b) const {
  Cut cut = Cut::find(*this).value();
  Shape order, distinct, repeated;
  for (auto [size, stride] : flatten(*this)) {
    if (stride != 0)
      order.push_back(llvm::find(cut.strides, stride) - cut.strides.begin());
    distinct.push_back(stride != 0 ? size : 1);
    repeated.push_back(size);
  }
  if (order.size() < cut.strides.size())
    order.push_back(std::ssize(order));
  Tensor part = slice(reshape(b.wrap(base), cut.extents), cut.starts,
                      Shape(order.size(), 1), cut.counts);
  return reshape(
      broadcast(reshape(ir::transpose(part, order), distinct), repeated),
      getShape());
}
