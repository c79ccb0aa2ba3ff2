//===- BodyEmitter.cpp - The values of a kernel's body --------------------===//

#include "passes/Codegen/BodyEmitter.h"

#include "passes/Codegen/Arithmetic.h"
#include "passes/Codegen/CPUTiling.h"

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
  Value buffer = context.buffers[input.getArgNumber()];
  Reads least = at.value == own.value ? Reads::All : Reads::ThroughViews;
  if (prefetched >= least && at.spacing.stride == 1 &&
      sizeOf(input) >= leastPrefetchedElements)
    b.prefetch(buffer, elementTypeOf(input), b.add(at.value, step), lanes);
  if (int64_t stride = at.spacing.stride.value_or(0);
      !b.isGPU() && stride != 0 && stride != 1)
    return b.loadStrided(buffer, elementTypeOf(input),
                         b.add(b.multiply(step, stride), at.value), stride,
                         lanes);
  Value position = at.spacing.stride == 1 ? b.add(at.value, step) : expand(at);
  return b.load(buffer, elementTypeOf(input), position,
                at.spacing.isUniform() ? 0 : lanes,
                at.spacing.stride == 1 && at.spacing.isAligned);
}

static bool isMovedBF16(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ReshapeOp, TransposeOp, SliceOp, GatherOp>(op))
    return isMovedBF16(op->getOperand(0));
  return isa_and_present<CastOp>(op) &&
         elementTypeOf(op->getOperand(0)).isBF16();
}

/// The concat that `op` rounds to BF16, if only one of its parts needs that.
static ConcatOp findPartlyRounded(Operation *op) {
  if (!isa<CastOp>(op) || !elementTypeOf(op->getResult(0)).isBF16())
    return nullptr;
  auto concat = op->getOperand(0).getDefiningOp<ConcatOp>();
  return concat && llvm::count_if(concat.getInputs(),
                                  std::not_fn(isMovedBF16)) == 1
             ? concat
             : nullptr;
}

Value BodyEmitter::emit(Operation *op, Position at) {
  if (ConcatOp concat = findPartlyRounded(op); concat && !b.isGPU())
    return emitParts(concat, b.getBF16Type(), at);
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
    Value stream = context.streams.empty()
                       ? b.constant(b.getI32IntegerAttr(
                             static_cast<int32_t>(random.getStream())))
                       : context.streams[random.getStream()];
    return emitRandom(b, stream, counter, expand(at));
  }
  // Fusion lets a kernel read a reduction only at its own row or column.
  if (isa<BlockReduceOp>(op))
    return context.reduced.at(op->getResult(0));
  if (isa<ReshapeOp>(op))
    return get(op->getOperand(0), at);
  if (auto gather = dyn_cast<GatherOp>(op))
    return emitGather(gather, at);
  if (isa<PadOp, ConcatOp>(op))
    return emitParts(op, elementTypeOf(op->getResult(0)), at);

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

Value BodyEmitter::branch(Value condition, function_ref<Value()> onTrue,
                          function_ref<Value()> onFalse, Type type) {
  auto op = b.create<scf::IfOp>(type, condition, /*withElseRegion=*/true);
  auto outerCache = cache;
  for (auto [block, emitValue] : {std::pair(op.thenBlock(), onTrue),
                                  std::pair(op.elseBlock(), onFalse)}) {
    b.setInsertionPointToEnd(block);
    Value value = emitValue();
    b.create<scf::YieldOp>(isa<VectorType>(type) ? b.spread(value, lanes)
                                                 : value);
    cache = outerCache;
  }
  b.setInsertionPointAfter(op);
  return op.getResult(0);
}

Value BodyEmitter::get(Part part, Position at) {
  return emitCast(b, get(part.value, at), elementTypeOf(part.value),
                  part.element);
}

Value BodyEmitter::emitPart(Part part, const IndexMap &map, Position at,
                            Value others) {
  auto [position, isInside] = pullBack(map, at);
  auto getPart = [&, source = position] { return get(part, source); };
  if (!isInside)
    return getPart();
  if (isa<VectorType>(isInside.getType()))
    return b.select(isInside, getPart(), others);
  // The whole segment lies in one part, so the others are not computed.
  if (!at.spacing.isUniform())
    others = b.spread(others, lanes);
  return branch(isInside, getPart, [&] { return others; }, others.getType());
}

/// Most vectors lie wholly in a run or wholly outside it, and only those at its
/// ends need a position for each lane.
Value BodyEmitter::emitRun(Part part, const IndexMap &map, IndexMap::Run run,
                           Position at, Value others) {
  others = b.spread(others, lanes);
  Value inRun = b.add(step, -run.start);
  auto isBelow = [&](Value value, int64_t bound) {
    return b.compare(arith::CmpIPredicate::ult, value, b.index(bound));
  };
  auto getEnd = [&] {
    return branch(
        isBelow(b.add(inRun, lanes - 1), run.count + lanes - 1),
        [&] { return emitPart(part, map, at, others); }, [&] { return others; },
        others.getType());
  };
  if (run.count < lanes)
    return getEnd();
  IndexMap::Mapped row = map.apply(b, b.add(at.value, run.start));
  auto getInside = [&] {
    KernelContext shorter = context;
    shorter.segment = run.count;
    BodyEmitter inside(b, shorter, row.position, inRun, lanes);
    return inside.get(part, inside.own);
  };
  Value isInside = b.apply<arith::AndIOp>(
      row.isInside, isBelow(inRun, run.count - lanes + 1));
  return branch(isInside, getInside, getEnd, others.getType());
}

Value BodyEmitter::emitParts(Operation *op, Type element, Position at) {
  Value result = b.constant(
      b.getZeroAttr(element.isBF16() ? b.storageType(element) : element));
  for (OpOperand &operand : op->getOpOperands()) {
    Part part{operand.get(), element};
    IndexMap map(op, operand.getOperandNumber());
    // A GPU's segment is a single vector.
    std::optional<IndexMap::Run> run =
        b.isGPU() ? std::nullopt : map.findRun(at.spacing, context.segment);
    result = run ? emitRun(part, map, *run, at, result)
                 : emitPart(part, map, at, result);
  }
  return result;
}
