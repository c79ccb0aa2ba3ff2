//===- Stacker.cpp - Like computations, side by side ----------------------===//

#include "passes/Tables/Stacker.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static constexpr int deepest = 32;

Value demi::findTable(GatherOp op) {
  Value table = op.getInput();
  if (auto narrow = table.getDefiningOp<CastOp>();
      narrow && narrow.getPlanned())
    table = narrow.getInput();
  return op.getAxis() == 0 && table.getDefiningOp<ReadOp>() &&
                 elementTypeOf(table).isF32()
             ? table
             : nullptr;
}

bool demi::commutesWithStacking(Operation *op) {
  return op->hasTrait<Pointwise>() || isa<ReshapeOp, BroadcastOp, ReduceOp>(op);
}

static Shape prepend(int64_t count, ArrayRef<int64_t> shape) {
  Shape stacked = {count};
  llvm::append_range(stacked, shape);
  return stacked;
}

template <typename Op>
static bool areAll(ValueRange values) {
  return llvm::all_of(values,
                      [](Value value) { return value.getDefiningOp<Op>(); });
}

static SmallVector<Value> getOperands(ValueRange values, unsigned number) {
  return llvm::map_to_vector(values, [&](Value value) {
    return value.getDefiningOp()->getOperand(number);
  });
}

/// Whether one op makes them all, with one set of attributes.
static bool areAlike(ValueRange values) {
  Operation *first = values[0].getDefiningOp();
  return llvm::all_of(values, [&](Value value) {
    Operation *op = value.getDefiningOp();
    return op && op->getName() == first->getName() &&
           op->getName().compareOpProperties(op->getPropertiesStorage(),
                                             first->getPropertiesStorage());
  });
}

void Stacker::moveAfter(ValueRange values) {
  Operation *last = nullptr;
  for (Value value : values)
    if (Operation *op = value.getDefiningOp();
        op && (!last || last->isBeforeInBlock(op)))
      last = op;
  b.setLoc(last ? values[0].getLoc() : b.getUnknownLoc());
  if (last)
    b.setInsertionPointAfter(last);
  else
    b.setInsertionPointToStart(values[0].getParentBlock());
}

Tensor Stacker::repeat(Value value, int64_t count) {
  moveAfter(value);
  return broadcast(b.wrap(value), prepend(count, shapeOf(value)));
}

/// A kernel asks each part of a `concat` in turn, so a wide one is a tree.
Tensor Stacker::concatenate(ValueRange values) {
  constexpr size_t widest = 8;
  moveAfter(values);
  auto parts = llvm::map_to_vector(values, [&](Value value) {
    return reshape(b.wrap(value), prepend(1, shapeOf(value)));
  });
  while (parts.size() > 1) {
    SmallVector<Tensor> runs;
    for (size_t first = 0; first < parts.size(); first += widest)
      runs.push_back(
          concat(ArrayRef(parts).drop_front(first).take_front(widest), 0));
    parts = std::move(runs);
  }
  return parts.front();
}

Tensor Stacker::stackSplats(ValueRange values) {
  auto numbers = llvm::map_to_vector(values, [](Value value) {
    return value.getDefiningOp<ConstantOp>()
        .getValue()
        .getSplatValue<Attribute>();
  });
  RankedTensorType type = typeOf(values[0]);
  int64_t count = std::ssize(values);
  moveAfter(values);
  return broadcast(
      b.constant(DenseElementsAttr::get(
          type.clone(prepend(count, Shape(type.getRank(), 1))), numbers)),
      prepend(count, type.getShape()));
}

Tensor Stacker::stackSlices(ValueRange values) {
  auto sliceAt = [&](size_t i) { return values[i].getDefiningOp<SliceOp>(); };
  SliceOp first = sliceAt(0);
  Shape starts(first.getStarts()), shape(shapeOf(first));
  auto axis = static_cast<size_t>(
      llvm::mismatch(starts, sliceAt(1).getStarts()).first - starts.begin());
  if (axis == starts.size() ||
      !llvm::all_equal(getOperands(values, /*number=*/0)))
    return {};
  SmallVector<int64_t> places;
  bool areAdjacent = first.getSteps()[axis] == 1;
  for (size_t i : llvm::seq(values.size())) {
    Shape own(sliceAt(i).getStarts());
    areAdjacent &= own[axis] == starts[axis] + std::ssize(places) * shape[axis];
    places.push_back(std::exchange(own[axis], starts[axis]));
    if (own != starts || sliceAt(i).getSteps() != first.getSteps())
      return {};
  }
  if (!areAdjacent && shape[axis] != 1)
    return {};

  moveAfter(values);
  Tensor source = b.wrap(first.getInput());
  int64_t count = std::ssize(values);
  Shape steps(first.getSteps()), joint = shape;
  joint[axis] *= count;
  if (!areAdjacent) {
    source = gather(source, b.constant(b.getI64TensorAttr(places)),
                    static_cast<int64_t>(axis));
    starts[axis] = 0;
    steps[axis] = 1;
  }
  shape.insert(shape.begin() + axis, count);
  return moveAxis(reshape(slice(source, starts, steps, joint), shape),
                  static_cast<int64_t>(axis), 0);
}

/// `results` are the `gathers`, perhaps reshaped and rounded.
Tensor Stacker::stackGathers(ValueRange gathers, ValueRange results,
                             int depth) {
  auto tables = llvm::map_to_vector(gathers, [](Value value) {
    return findTable(value.getDefiningOp<GatherOp>());
  });
  ArrayRef<int64_t> row =
      tables[0] ? shapeOf(tables[0]).drop_front() : ArrayRef<int64_t>();
  if (llvm::any_of(tables, [&](Value table) {
        return !table || shapeOf(table).drop_front() != row;
      }))
    return {};
  Value indices = tryStack(getOperands(gathers, /*number=*/1), depth + 1);
  if (!indices)
    return {};

  moveAfter(results);
  int64_t count = std::ssize(tables);
  Type element = elementTypeOf(results[0]);
  Tensor lists = reshape(b.wrap(indices), {count, sizeOf(indices) / count});
  Tensor rows;
  if (llvm::all_equal(tables)) {
    rows = plannedCast(gather(b.wrap(tables[0]), lists, 0), element);
  } else {
    b.setLoc(b.getFusedLoc(llvm::map_to_vector(
        gathers, [](Value value) { return value.getLoc(); })));
    Shape shape(lists.shape());
    llvm::append_range(shape, row);
    rows = b.make<LookupOp>(RankedTensorType::get(shape, element), tables,
                            lists.value());
  }
  return reshape(rows, prepend(count, shapeOf(results[0])));
}

Tensor Stacker::stackOps(ValueRange values, int depth) {
  Operation *first = values[0].getDefiningOp();
  if (isa<GatherOp>(first))
    return stackGathers(values, values, depth);
  // A lookup rounds as it stores.
  if (auto narrow = dyn_cast<CastOp>(first);
      narrow && narrow.getPlanned() && isHalf(narrow)) {
    auto sources = llvm::map_to_vector(getOperands(values, 0), stripReshapes);
    if (areAll<GatherOp>(sources))
      return stackGathers(sources, values, depth);
  }
  if (!commutesWithStacking(first))
    return {};
  SmallVector<Value> operands;
  for (unsigned number : llvm::seq(first->getNumOperands()))
    if (!operands.emplace_back(
            tryStack(getOperands(values, number), depth + 1)))
      return {};
  moveAfter(values);
  Shape shape = prepend(std::ssize(values), shapeOf(values[0]));
  if (isa<ReshapeOp>(first))
    return reshape(b.wrap(operands[0]), shape);
  Operation *stacked = b.clone(*first);
  stacked->setOperands(operands);
  stacked->getResult(0).setType(typeOf(values[0]).clone(shape));
  return b.wrap(stacked->getResult(0));
}

Value Stacker::tryStack(ValueRange values, int depth) {
  if (!llvm::all_equal(values.getTypes()))
    return nullptr;
  if (llvm::all_equal(values) || (areAll<IotaOp>(values) && areAlike(values)))
    return repeat(values[0], std::ssize(values));
  if (llvm::all_of(values, [](Value value) { return getSplatValue(value); }))
    return stackSplats(values);
  if (auto known = stacks.find(values[0]);
      known != stacks.end() && llvm::equal(known->second.values, values))
    return known->second.result;

  Tensor result;
  if (areAll<SliceOp>(values)) {
    result = stackSlices(values);
  } else if (depth < deepest && areAlike(values) &&
             llvm::none_of(
                 values, [&](Value value) { return taken.contains(value); })) {
    taken.insert_range(values);
    result = stackOps(values, depth);
  }
  // Indices are small, and inputs are kept anyway.
  if (!result && (elementTypeOf(values[0]).isInteger(64) ||
                  llvm::all_of(values, llvm::IsaPred<BlockArgument>)))
    result = concatenate(values);
  stacks[values[0]] = {llvm::to_vector<0>(values), result};
  return result;
}

Value Stacker::stack(ValueRange values) {
  Value stacked = tryStack(values);
  return stacked ? stacked : concatenate(values).value();
}
