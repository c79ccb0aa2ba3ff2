//===- BodyEmitter.cpp - The values of a kernel's body --------------------===//

#include "passes/Codegen/BodyEmitter.h"

#include "passes/Codegen/Arithmetic.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

BodyEmitter::BodyEmitter(LaneBuilder &b, const KernelContext &context,
                         Value first, Value step, int64_t lanes)
    : b(b), context(context), own{first, {lanes ? 1 : 0, /*isAligned=*/true}},
      step(step), lanes(lanes) {}

Value BodyEmitter::expand(Position at) {
  if (!at.spacing.stride)
    return b.spread(at.value, lanes);
  if (at.spacing.isUniform())
    return at.value;
  int64_t stride = *at.spacing.stride;
  Type type = context.laneIndexType;
  auto offsets =
      llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) -> Attribute {
        return b.getIntegerAttr(type, lane * stride);
      });
  Value first = b.resize(b.add(b.multiply(step, stride), at.value), type);
  return b.add(first, b.constant(DenseElementsAttr::get(
                          VectorType::get(lanes, type), offsets)));
}

std::pair<BodyEmitter::Position, Value>
BodyEmitter::pullBack(const IndexMap &map, Position at) {
  Spacing spacing = map.follow(at.spacing, context.segment);
  auto [position, isInside] =
      map.apply(b, spacing.stride ? at.value : expand(at));
  if (spacing.stride)
    position = b.resize(position, b.getPositionType());
  return {{position, spacing}, isInside};
}

Value BodyEmitter::get(Value value, Position at) {
  if (Value known = cache.lookup(keyOf(value, at)))
    return known;
  auto input = dyn_cast<BlockArgument>(value);
  Value result = input ? load(input, at) : emit(value.getDefiningOp(), at);
  return cache[keyOf(value, at)] = result;
}

Value BodyEmitter::load(BlockArgument input, Position at) {
  Value position = at.spacing.stride == 1 ? b.add(at.value, step) : expand(at);
  return b.load(context.buffers[input.getArgNumber()], elementTypeOf(input),
                position, at.spacing.isUniform() ? 0 : lanes,
                at.spacing.stride == 1 && at.spacing.isAligned);
}

Value BodyEmitter::emit(Operation *op, Position at) {
  if (op->hasTrait<Pointwise>())
    return emitPointwise(
        b, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
          return get(operand, at);
        }));
  if (auto constant = dyn_cast<ConstantOp>(op))
    return b.constant(
        cast<TypedAttr>(constant.getValue().getSplatValue<Attribute>()));
  if (auto random = dyn_cast<RandomOp>(op)) {
    Value counter = get(random.getCounter(), {b.index(0), {0}});
    return emitRandom(b, random, counter, expand(at));
  }
  // Fusion lets a kernel read a reduction only at its own row or column.
  if (isa<BlockReduceOp>(op))
    return context.reduced.at(op->getResult(0));
  if (isa<ReshapeOp>(op))
    return get(op->getOperand(0), at);
  if (auto gather = dyn_cast<GatherOp>(op))
    return emitGather(gather, at);
  if (isa<PadOp, ConcatOp>(op))
    return emitParts(op, at);

  Position source = pullBack(IndexMap(op, 0), at).first;
  return isa<IotaOp>(op) ? b.resize(expand(source), b.getI64Type())
                         : get(op->getOperand(0), source);
}

Value BodyEmitter::emitGather(GatherOp op, Position at) {
  int64_t extent = shapeOf(op.getInput())[op.getAxis()];
  Value index = get(op.getIndices(), pullBack(IndexMap(op, 1), at).first);
  index = b.clampIndex(index, extent);

  IndexMap table(op, 0);
  Position source = pullBack(table, at).first;
  Value shift = b.multiply(index, table.getLookupStride());
  if (isa<VectorType>(shift.getType()))
    source = {b.resize(expand(source), context.laneIndexType), {}};
  source.value =
      b.add(source.value, b.resize(shift, getElementTypeOrSelf(source.value)));
  return get(op.getInput(), source);
}

Value BodyEmitter::emitParts(Operation *op, Position at) {
  Value result = b.constant(b.getZeroAttr(elementTypeOf(op->getResult(0))));
  for (OpOperand &part : op->getOpOperands()) {
    auto [source, isInside] =
        pullBack(IndexMap(op, part.getOperandNumber()), at);
    if (!isInside)
      return get(part.get(), source);
    if (isa<VectorType>(isInside.getType())) {
      result = b.select(isInside, get(part.get(), source), result);
      continue;
    }
    // The whole segment lies in one part, so the others are not computed.
    auto fill = [&](Value value) {
      return at.spacing.isUniform() ? value : b.spread(value, lanes);
    };
    result = fill(result);
    auto branch = b.create<scf::IfOp>(result.getType(), isInside,
                                      /*withElseRegion=*/true);
    auto outerCache = cache;
    b.setInsertionPointToEnd(branch.thenBlock());
    b.create<scf::YieldOp>(fill(get(part.get(), source)));
    b.setInsertionPointToEnd(branch.elseBlock());
    b.create<scf::YieldOp>(result);
    b.setInsertionPointAfter(branch);
    cache = std::move(outerCache);
    result = branch.getResult(0);
  }
  return result;
}
