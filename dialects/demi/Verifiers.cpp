//===- Verifiers.cpp - The rules of the demi dialect ----------------------===//

#include "dialects/demi/Ops.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi::ir;

static LogicalResult verifyShape(Operation *op, StringRef what, Value value,
                                 ArrayRef<int64_t> expected) {
  if (shapeOf(value) == expected)
    return success();
  return op->emitOpError("expects ") << what << " of shape [" << expected
                                     << "], not [" << shapeOf(value) << "]";
}

static LogicalResult verifyAxis(Operation *op, uint64_t axis, Value value) {
  if (axis < shapeOf(value).size())
    return success();
  return op->emitOpError("has an axis outside rank ") << shapeOf(value).size();
}

static LogicalResult verifyHasLastAxis(Operation *op) {
  return verifyAxis(op, 0, op->getOperand(0));
}

/// Each axis of `small` is that of `large`, or 1.
static LogicalResult verifyExpands(Operation *op, Value small, Value large) {
  auto fits = [](auto dims) {
    return std::get<0>(dims) == 1 || std::get<0>(dims) == std::get<1>(dims);
  };
  if (shapeOf(small).size() == shapeOf(large).size() &&
      llvm::all_of(llvm::zip(shapeOf(small), shapeOf(large)), fits))
    return success();
  return op->emitOpError("expects each axis of [")
         << shapeOf(small) << "] to be 1 or that of [" << shapeOf(large) << "]";
}

//===----------------------------------------------------------------------===//
// State, sources and pointwise ops
//===----------------------------------------------------------------------===//

LogicalResult VariableOp::verify() {
  if (getInitialAttr() && getInitialAttr().getType() != getType())
    return emitOpError("has an initial value of another type");
  return success();
}

static LogicalResult verifyAccess(Operation *op, FlatSymbolRefAttr symbol,
                                  Value value, SymbolTableCollection &tables) {
  auto variable = tables.lookupNearestSymbolFrom<VariableOp>(op, symbol);
  if (!variable)
    return op->emitOpError("refers to no variable");
  if (variable.getType() != value.getType())
    return op->emitOpError("expects the variable's type ")
           << variable.getType();
  return success();
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &tables) {
  return verifyAccess(*this, getVariableAttr(), getResult(), tables);
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &tables) {
  return verifyAccess(*this, getVariableAttr(), getValue(), tables);
}

LogicalResult IotaOp::verify() {
  return verifyAxis(*this, getAxis(), getResult());
}

LogicalResult RandomOp::verify() {
  return verifyShape(*this, "a counter", getCounter(), {});
}

template <typename Op>
static LogicalResult verifyKind(Op op, bool isLogical, bool takesIntegers) {
  bool isBool = elementTypeOf(op.getResult()).isInteger(1);
  if (isLogical ? isBool
                : isFloat(op.getResult()) || (takesIntegers && !isBool))
    return success();
  return op.emitOpError("cannot apply '")
         << stringifyEnum(op.getKind()) << "' to "
         << elementTypeOf(op.getResult());
}

LogicalResult UnaryOp::verify() {
  using enum UnaryKind;
  return verifyKind(*this, getKind() == Not,
                    llvm::is_contained({Neg, Abs, Relu}, getKind()));
}

LogicalResult BinaryOp::verify() {
  using enum BinaryKind;
  return verifyKind(*this, llvm::is_contained({And, Or, Xor}, getKind()),
                    getKind() != Pow);
}

//===----------------------------------------------------------------------===//
// Views and reductions
//===----------------------------------------------------------------------===//

LogicalResult ReshapeOp::verify() {
  if (sizeOf(getInput()) != sizeOf(getResult()))
    return emitOpError("changes the number of elements");
  return success();
}

LogicalResult BroadcastOp::verify() {
  return verifyExpands(*this, getInput(), getResult());
}

LogicalResult TransposeOp::verify() {
  if (getPermutation().size() != shapeOf(getInput()).size() ||
      !isPermutationVector(getPermutation()))
    return emitOpError("expects a permutation of its input's axes");
  return verifyShape(*this, "a result", getResult(),
                     applyPermutation(shapeOf(getInput()), getPermutation()));
}

static LogicalResult verifyPart(Operation *op, Value part, Value whole,
                                ArrayRef<int64_t> starts,
                                ArrayRef<int64_t> steps) {
  if (!llvm::all_equal({shapeOf(part).size(), shapeOf(whole).size(),
                        starts.size(), steps.size()}))
    return op->emitOpError("expects one start and one step for each axis");
  for (auto [count, size, start, step] :
       llvm::zip(shapeOf(part), shapeOf(whole), starts, steps)) {
    int64_t last = start + (count - 1) * step;
    if (step == 0 || std::min(start, last) < 0 || std::max(start, last) >= size)
      return op->emitOpError("reaches outside [") << shapeOf(whole) << "]";
  }
  return success();
}

LogicalResult SliceOp::verify() {
  return verifyPart(*this, getResult(), getInput(), getStarts(), getSteps());
}

LogicalResult PadOp::verify() {
  return verifyPart(*this, getInput(), getResult(), getStarts(), getSteps());
}

LogicalResult ConcatOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getResult())))
    return failure();
  Shape shape(shapeOf(getResult()));
  int64_t total = 0;
  for (Value input : getInputs()) {
    if (failed(verifyAxis(*this, getAxis(), input)))
      return failure();
    total += shape[getAxis()] = shapeOf(input)[getAxis()];
    if (failed(verifyShape(*this, "an input", input, shape)))
      return failure();
  }
  shape[getAxis()] = total;
  return verifyShape(*this, "a result", getResult(), shape);
}

static LogicalResult verifyLookup(Operation *op, Value table, Value indices,
                                  uint64_t axis, Value slices) {
  if (failed(verifyAxis(op, axis, table)))
    return failure();
  Shape shape(shapeOf(table).take_front(axis));
  llvm::append_range(shape, shapeOf(indices));
  llvm::append_range(shape, shapeOf(table).drop_front(axis + 1));
  return verifyShape(op, "slices", slices, shape);
}

LogicalResult GatherOp::verify() {
  return verifyLookup(*this, getInput(), getIndices(), getAxis(), getResult());
}

LogicalResult ScatterAddOp::verify() {
  return verifyLookup(*this, getResult(), getIndices(), getAxis(),
                      getUpdates());
}

static LogicalResult verifyRowEach(Operation *op, Value indices,
                                   ValueRange tables) {
  if (shapeOf(indices).size() == 2 && shapeOf(indices)[0] == std::ssize(tables))
    return success();
  return op->emitOpError("expects a row of indices for each table");
}

LogicalResult LookupOp::verify() {
  if (failed(verifyRowEach(*this, getIndices(), getTables())))
    return failure();
  for (Value table : getTables()) {
    Type element = elementTypeOf(table);
    if (element != elementTypeOf(getResult()) &&
        !(element.isF32() && isHalf(getResult())))
      return emitOpError("cannot turn ")
             << element << " into " << elementTypeOf(getResult());
    if (failed(verifyLookup(*this, table, getIndices(), 0, getResult())))
      return failure();
  }
  return success();
}

LogicalResult NumberRowsOp::verify() {
  if (llvm::any_of(getNumbers(),
                   [](Value rows) { return shapeOf(rows).size() != 1; }))
    return emitOpError("expects results of rank 1");
  return verifyRowEach(*this, getIndices(), getNumbers());
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyKind(*this, /*isLogical=*/false, /*takesIntegers=*/true)))
    return failure();
  return verifyExpands(*this, getResult(), getInput());
}

LogicalResult BlockReduceOp::verify() {
  ArrayRef<int64_t> input = shapeOf(getInput()), result = shapeOf(getResult());
  if (input.size() != 3 || result.size() != 3 || result[1] < 1)
    return emitOpError("expects tensors of rank 3");
  int64_t block = llvm::divideCeilSigned(input[1], result[1]);
  return verifyShape(
      *this, "a result", getResult(),
      {input[0], llvm::divideCeilSigned(input[1], block), input[2]});
}

//===----------------------------------------------------------------------===//
// Library calls
//===----------------------------------------------------------------------===//

static LogicalResult verifyProductTypes(Operation *op) {
  Type operand = elementTypeOf(op->getOperand(0));
  Type result = elementTypeOf(op->getResult(0));
  if (operand != elementTypeOf(op->getOperand(1)))
    return op->emitOpError("expects operands of one element type");
  if (result != operand && !result.isF32())
    return op->emitOpError("expects a result of f32 or its operands' type");
  return success();
}

LogicalResult MatMulOp::verify() {
  Shape lhs(shapeOf(getLhs())), rhs(shapeOf(getRhs()));
  size_t rank = lhs.size();
  if (rank < 2 || rank != rhs.size())
    return emitOpError("expects operands of one rank, at least 2");
  if (getTransposeLhs())
    std::swap(lhs[rank - 2], lhs[rank - 1]);
  if (getTransposeRhs())
    std::swap(rhs[rank - 2], rhs[rank - 1]);
  if (ArrayRef(lhs).drop_back(2) != ArrayRef(rhs).drop_back(2) ||
      lhs[rank - 1] != rhs[rank - 2])
    return emitOpError("cannot multiply [")
           << ArrayRef(lhs) << "] by [" << ArrayRef(rhs) << "]";
  lhs.back() = rhs.back();
  if (failed(verifyShape(*this, "a result", getResult(), lhs)))
    return failure();
  if (Value bias = getBias()) {
    if (rank != 2 || elementTypeOf(bias) != getType().getElementType())
      return emitOpError(
          "expects a bias of its result's type, and then no batch axes");
    if (failed(verifyShape(*this, "a bias", bias, lhs.back())))
      return failure();
  }
  return verifyProductTypes(*this);
}

template <typename Op>
static LogicalResult verifyWindows(Op op, Value input, ArrayRef<int64_t> kernel,
                                   Value output, int64_t outputChannels) {
  size_t axes = kernel.size();
  if (axes < 1 || axes > 3 ||
      !llvm::all_equal({axes, shapeOf(input).size() - 2, op.getStrides().size(),
                        op.getDilations().size(), op.getPadsBegin().size(),
                        op.getPadsEnd().size()}))
    return op.emitOpError("expects 1 to 3 spatial axes, the same everywhere");
  Shape expected = {shapeOf(input).front()};
  for (size_t i = 0; i < axes; ++i) {
    int64_t padded =
        shapeOf(input)[i + 1] + op.getPadsBegin()[i] + op.getPadsEnd()[i];
    int64_t span = (kernel[i] - 1) * op.getDilations()[i] + 1;
    if (op.getStrides()[i] < 1 || op.getDilations()[i] < 1 || span > padded ||
        op.getPadsBegin()[i] < 0 || op.getPadsEnd()[i] < 0)
      return op.emitOpError("has a window that does not fit its input");
    expected.push_back((padded - span) / op.getStrides()[i] + 1);
  }
  expected.push_back(outputChannels);
  return verifyShape(op, "an output", output, expected);
}

template <typename Op>
static LogicalResult verifyConv(Op op, Value input, Value weight,
                                Value output) {
  Shape filter(shapeOf(weight));
  if (op.getChannelsLastWeight() && filter.size() >= 3)
    std::rotate(filter.begin() + 1, filter.end() - 1, filter.end());
  auto groups = static_cast<int64_t>(op.getGroups());
  if (filter.size() < 3 || filter.size() != shapeOf(input).size() ||
      groups < 1 || filter[0] % groups != 0 ||
      filter[1] * groups != shapeOf(input).back())
    return op.emitOpError(
        "has a weight that does not fit its input's channels");
  if (failed(verifyWindows(op, input, ArrayRef(filter).drop_front(2), output,
                           filter[0])))
    return failure();
  return verifyProductTypes(op);
}

LogicalResult ConvOp::verify() {
  return verifyConv(*this, getInput(), getWeight(), getResult());
}

LogicalResult ConvInputGradOp::verify() {
  return verifyConv(*this, getResult(), getWeight(), getGrad());
}

LogicalResult ConvWeightGradOp::verify() {
  return verifyConv(*this, getInput(), getResult(), getGrad());
}

/// Checks `heads` against `output`, which is `[B, S, H, D]`.
static LogicalResult verifyHeads(Operation *op, ValueRange heads,
                                 Value output) {
  auto hasRank4 = [](Value value) { return shapeOf(value).size() == 4; };
  if ((heads.size() != 1 && heads.size() != 3) ||
      !llvm::all_of(heads, hasRank4) || !hasRank4(output))
    return op->emitOpError(
        "expects q, k and v, or the three as one, and an output, of rank 4");
  Shape shape(shapeOf(output));
  int64_t queryHeads = shape[2], groups = shapeOf(heads.back())[2];
  if (heads.size() == 1) {
    groups = (groups - queryHeads) / 2;
    shape[2] = queryHeads + 2 * groups;
  }
  if (groups < 1 || queryHeads % groups != 0)
    return op->emitOpError("expects the heads of k to divide those of q");
  if (failed(verifyShape(op, heads.size() == 1 ? "heads" : "q", heads.front(),
                         shape)))
    return failure();
  if (heads.size() == 1)
    return success();
  shape[1] = shapeOf(heads[1])[1];
  shape[2] = groups;
  return success(succeeded(verifyShape(op, "k", heads[1], shape)) &&
                 succeeded(verifyShape(op, "v", heads[2], shape)));
}

template <typename Op>
static LogicalResult verifyAttention(Op op, Value output) {
  if (failed(verifyHeads(op, op.getHeads(), output)))
    return failure();
  Value bias = op.getBias();
  auto differs = [&](Value value) {
    return value && elementTypeOf(value) != elementTypeOf(output);
  };
  if (op.getFullBias() && !(bias && elementTypeOf(bias).isF32()))
    return op.emitOpError("expects an f32 bias with `full_bias`");
  if (llvm::any_of(op.getHeads(), differs) ||
      (differs(bias) && !op.getFullBias()))
    return op.emitOpError("expects tensors of one element type");

  ArrayRef<int64_t> shape = shapeOf(output);
  Shape rows = {shape[0], shape[2], shape[1], 1};
  if (op.getStatistics() &&
      failed(verifyShape(op, "statistics", op.getStatistics(), rows)))
    return failure();
  if (bias) {
    rows.back() = shapeOf(op.getHeads().back())[1];
    for (auto [size, own] :
         llvm::zip(MutableArrayRef(rows).drop_back(), shapeOf(bias)))
      size = own == 1 ? 1 : size;
    if (failed(verifyShape(op, "a bias", bias, rows)))
      return failure();
  }

  float ratio = op.getRatio().convertToFloat();
  if (!(ratio >= 0 && ratio < 1))
    return op.emitOpError("expects a ratio in [0, 1)");
  if (static_cast<bool>(op.getCounter()) != (ratio != 0))
    return op.emitOpError("expects a counter with a ratio, and only then");
  return ratio == 0 ? success()
                    : verifyShape(op, "a counter", op.getCounter(), {});
}

LogicalResult AttentionOp::verify() {
  return verifyAttention(*this, getResult());
}

LogicalResult AttentionGradOp::verify() {
  if (getGrad().getType() != getOutput().getType() ||
      !llvm::equal(getGradients().getTypes(), getHeads().getTypes()))
    return emitOpError("expects each gradient to have its value's type");
  return verifyAttention(*this, getOutput());
}

template <typename Op>
static LogicalResult verifyPool(Op op, Value input, Value output) {
  if (elementTypeOf(input) != elementTypeOf(output))
    return op.emitOpError("changes the element type");
  if (static_cast<bool>(op.getChoices()) != (op.getKind() == PoolKind::Max))
    return op.emitOpError("expects choices with 'max', and only then");
  if (failed(verifyAxis(op, 0, input)) ||
      (op.getChoices() &&
       failed(verifyShape(op, "choices", op.getChoices(), shapeOf(output)))))
    return failure();
  return verifyWindows(op, input, op.getKernel(), output,
                       shapeOf(input).back());
}

LogicalResult PoolOp::verify() {
  return verifyPool(*this, getInput(), getResult());
}

LogicalResult PoolGradOp::verify() {
  return verifyPool(*this, getResult(), getGrad());
}

//===----------------------------------------------------------------------===//
// Composites and kernels
//===----------------------------------------------------------------------===//

LogicalResult SoftmaxOp::verify() { return verifyHasLastAxis(*this); }
LogicalResult LogSoftmaxOp::verify() { return verifyHasLastAxis(*this); }
LogicalResult NormalizeOp::verify() { return verifyHasLastAxis(*this); }

LogicalResult DropoutOp::verify() {
  float ratio = getRatio().convertToFloat();
  if (ratio >= 0 && ratio < 1)
    return success();
  return emitOpError("expects a ratio in [0, 1)");
}

LogicalResult BatchNormOp::verify() {
  if (failed(verifyHasLastAxis(*this)))
    return failure();
  return verifyShape(*this, "a scale", getScale(), shapeOf(getInput()).back());
}

LogicalResult CrossEntropyOp::verify() {
  if (failed(verifyHasLastAxis(*this)))
    return failure();
  Shape shape(shapeOf(getLogits()));
  shape.back() = 1;
  return success(succeeded(verifyShape(*this, "labels", getLabels(), shape)) &&
                 succeeded(verifyShape(*this, "a result", getResult(), shape)));
}

LogicalResult FusionOp::verifyRegions() {
  Block &body = getBody().front();
  if (!llvm::equal(body.getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("expects a body that takes its inputs");
  auto yield = dyn_cast<YieldOp>(body.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("expects a body that yields its results");
  for (Operation &op : body.without_terminator()) {
    bool fits = op.hasTrait<View>() ||
                isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp, IotaOp,
                    RandomOp, BlockReduceOp>(op) ||
                (isa<ConstantOp>(op) && getSplatValue(op.getResult(0)));
    if (!fits)
      return op.emitOpError("cannot be part of a kernel");
  }
  return success();
}
