//===- RecognizeAttention.cpp - Attention, however it is spelled ----------===//

#include "passes/Entry.h"
#include "passes/Library/Masks.h"
#include "passes/Library/Passes.h"
#include "passes/Library/StridedView.h"
#include "passes/Precision/DemiKinds.h"
#include "runtime/format/Controls.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace demi {
#define GEN_PASS_DEF_RECOGNIZEATTENTION
#include "passes/Library/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using Pin = PlacementProblem::Pin;

/// No model has more ops than this between its scores and their softmax.
static constexpr int maxDepth = 10;

/// The heads that cuDNN can run and differentiate, on every GPU from sm_80 on.
static bool suitsCuDNN(int64_t keys, int64_t width) {
  return width % 8 == 0 && width <= 128 && keys > 1;
}

/// The CPU's operator runs any, but oneDNN's products are faster where the
/// scores count for little: beside wide heads, or beside the many keys that it
/// would lay out for a few queries, as in decoding.
static bool paysOnCPU(int64_t queries, int64_t keys, int64_t width) {
  return width <= 256 && queries >= std::min(keys, width);
}

/// The two sides of `x * c` or `x / c` for a positive number, or a null `x`.
static std::pair<Value, double> matchScale(Operation *op) {
  auto binary = dyn_cast<BinaryOp>(op);
  bool divides = binary && binary.getKind() == BinaryKind::Div;
  if (!divides && !(binary && binary.getKind() == BinaryKind::Mul))
    return {};
  for (unsigned side : {1, 0}) {
    double number = getSplatValue(op->getOperand(side)).value_or(0);
    if (number > 0 && std::isfinite(number) && (side == 1 || !divides))
      return {op->getOperand(1 - side), divides ? 1 / number : number};
  }
  return {};
}

/// Whether `op` only splits or joins batch axes.
static bool keepsMatrices(Operation *op) {
  return isa<ReshapeOp>(op) && shapeOf(op->getOperand(0)).take_back(2) ==
                                   shapeOf(op->getResult(0)).take_back(2);
}

namespace {
/// The ops from one product to the other.
struct Spelling {
  /// An `add`, `sub` or `select` that masks the scores, which are its operand
  /// `side`. The softmax sees its result times `factor`.
  struct Mask {
    Operation *op;
    unsigned side;
    double factor;

    /// What it adds to the scores, or else where it replaces them.
    Value getSource() const {
      return op->getOperand(isa<SelectOp>(op) ? 0 : 1 - side);
    }
    /// What a `select` puts in place of a score, as the softmax sees it.
    double getFill() const {
      return *getSplatValue(op->getOperand(3 - side)) * factor;
    }
    /// A `select` keeps the `earlier` term, if any, where it keeps the score.
    Value buildTerm(Value earlier = nullptr) const;
  };

  MatMulOp scores, mix;
  SoftmaxOp softmax;
  DropoutOp dropout;
  double scale = 1;
  /// In the order in which they apply.
  SmallVector<Mask, 2> masks;
  /// All that computes, from the last.
  SmallVector<Operation *> ops;

  static std::optional<Spelling> match(SoftmaxOp softmax);

  /// Whether a mask replaces scores by a finite number. That differs from
  /// adding it only in a row that is wholly hidden.
  bool fills() const {
    return llvm::any_of(masks, [](const Mask &mask) {
      return isa<SelectOp>(mask.op) && std::isfinite(mask.getFill());
    });
  }
  bool adds() const {
    return llvm::any_of(
        masks, [](const Mask &mask) { return isa<BinaryOp>(mask.op); });
  }

private:
  bool matchScores(Value value, double factor, int depth);
};
} // namespace

Value Spelling::Mask::buildTerm(Value earlier) const {
  TensorBuilder b(op);
  Tensor source = b.wrap(getSource());
  if (auto binary = dyn_cast<BinaryOp>(op))
    return source * (binary.getKind() == BinaryKind::Sub ? -factor : factor);
  double fill = getFill();
  Tensor kept = earlier ? reshape(b.wrap(earlier), shapeOf(op->getResult(0)))
                        : b.splat(0, typeOf(op->getResult(0)));
  return side == 1 ? select(source, kept, fill) : select(source, fill, kept);
}

bool Spelling::matchScores(Value value, double factor, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() || depth == 0)
    return false;
  if (keepsMatrices(op))
    return matchScores(op->getOperand(0), factor, depth - 1);
  ops.push_back(op);
  if (auto product = dyn_cast<MatMulOp>(op); product && !product.getBias()) {
    scores = product;
    scale = factor;
    return true;
  }
  if (auto [x, number] = matchScale(op);
      x && matchScores(x, factor * number, depth - 1))
    return true;

  SmallVector<unsigned, 2> sides;
  if (auto binary = dyn_cast<BinaryOp>(op)) {
    if (binary.getKind() == BinaryKind::Add)
      sides = {0, 1};
    else if (binary.getKind() == BinaryKind::Sub)
      sides = {0};
  } else if (isa<SelectOp>(op)) {
    for (unsigned side : {1, 2})
      if (getSplatValue(op->getOperand(3 - side)).value_or(0) * factor <=
          hidingScore)
        sides.push_back(side);
  }
  for (unsigned side : sides)
    if (matchScores(op->getOperand(side), factor, depth - 1)) {
      masks.push_back({op, side, factor});
      return true;
    }
  ops.pop_back();
  return false;
}

std::optional<Spelling> Spelling::match(SoftmaxOp softmax) {
  Spelling spelling;
  spelling.softmax = softmax;
  Value weights = softmax;
  while (weights.hasOneUse() && !spelling.mix) {
    Operation *reader = *weights.user_begin();
    if (auto product = dyn_cast<MatMulOp>(reader);
        product && product.getLhs() == weights && !product.getTransposeLhs() &&
        !product.getBias())
      spelling.mix = product;
    else if (isa<DropoutOp>(reader) && !spelling.dropout)
      spelling.dropout = cast<DropoutOp>(reader);
    else if (!keepsMatrices(reader))
      break;
    weights = reader->getResult(0);
  }
  if (!spelling.mix)
    return std::nullopt;
  spelling.ops = {spelling.mix, softmax};
  if (spelling.dropout)
    spelling.ops.push_back(spelling.dropout);
  if (!spelling.matchScores(softmax.getInput(), /*factor=*/1, maxDepth))
    return std::nullopt;
  return spelling;
}

/// An operand of a product as `[B, S, H, D]`. Unless `isFlipped`, its matrices
/// are `[S, D]`.
static StridedView traceHeads(Value operand, bool isFlipped, int64_t heads,
                              function_ref<Value(Operation *)> skip = nullptr) {
  int64_t rows = shapeOf(operand).end()[-2], columns = shapeOf(operand).back();
  int64_t batch = sizeOf(operand) / (heads * rows * columns);
  StridedView view =
      StridedView::trace(operand, {batch, heads, rows, columns}, skip);
  view.transpose({0, isFlipped ? 3 : 2, 1, isFlipped ? 2 : 3});
  return view;
}

/// The size of the run that a view's heads end in, if that repeats one head.
static int64_t countRepeats(const StridedView &view) {
  const StridedView::Axis &heads = view.axes[2];
  return !heads.empty() && heads.back().stride == 0 ? heads.back().size : 1;
}

/// The one view of q, k and v, if their heads lie side by side.
static std::optional<StridedView> pack(ArrayRef<StridedView> parts) {
  StridedView packed = parts.front();
  int64_t width = packed.getShape()[3], heads = 0;
  for (const StridedView &part : parts) {
    int64_t own = part.getShape()[2];
    packed.axes[2] = part.axes[2];
    if (part.base != packed.base || part.axes != packed.axes ||
        part.offset != packed.offset + heads * width ||
        (own > 1 && part.axes[2] != StridedView::Axis{{own, width}}))
      return std::nullopt;
    heads += own;
  }
  packed.axes[2] = {{heads, width}};
  return packed.canBuild() ? std::optional(packed) : std::nullopt;
}

/// Replaces a `[batch..., S, D]` result by `y`, `[B, S, H, D]`, and drops those
/// of the views after it that only undo the difference.
static void replaceResult(Value result, Tensor y) {
  Value last = reshape(transpose(y, {0, 2, 1, 3}), shapeOf(result));
  result.replaceAllUsesWith(last);
  while (last.hasOneUse() && isa<ReshapeOp, TransposeOp>(*last.user_begin()))
    last = last.user_begin()->getResult(0);
  Value direct = StridedView::trace(last, shapeOf(last)).build(y.builder());
  last.replaceAllUsesWith(direct);
}

namespace {
class Recognizer {
public:
  /// There are no `verdicts` if all is FP32.
  Recognizer(func::FuncOp function, VariableTable &variables,
             DenseMap<Operation *, Verdict> verdicts, bool isForCPU);

  bool suits(Spelling &spelling) const;
  /// Leaves only dead ops behind if it fails.
  LogicalResult rewrite(Spelling &spelling);

private:
  /// As `traceHeads`, past the scales that the op can apply to the scores.
  StridedView traceScaled(Value operand, bool isFlipped, int64_t heads) const;
  int64_t countHeads(MatMulOp scores) const;
  /// For scores of `[B, H, S, T]`.
  FailureOr<Masks::Form> buildMask(TensorBuilder &b, const Spelling &spelling,
                                   ArrayRef<int64_t> scores);

  VariableTable &variables;
  DenseMap<Operation *, Verdict> verdicts;
  bool isForCPU, isTraining;
  DenseSet<Value> needsGradient;
  Masks masks;
};
} // namespace

Recognizer::Recognizer(func::FuncOp function, VariableTable &variables,
                       DenseMap<Operation *, Verdict> verdicts, bool isForCPU)
    : variables(variables), verdicts(std::move(verdicts)), isForCPU(isForCPU),
      isTraining(getEntryKind(function) == "train"), masks(variables) {
  if (!isTraining)
    return;
  for (Operation &op : function.front())
    for (Value result : llvm::make_filter_range(op.getResults(), isFloat)) {
      VariableOp source = variables.getSource(result);
      if (source ? source.getRole() == Role::Parameter
                 : llvm::any_of(op.getOperands(), [&](Value operand) {
                     return needsGradient.contains(operand);
                   }))
        needsGradient.insert(result);
    }
}

bool Recognizer::suits(Spelling &spelling) const {
  MatMulOp scores = spelling.scores;
  int64_t width =
      shapeOf(scores.getLhs()).end()[scores.getTransposeLhs() ? -2 : -1];
  int64_t queries = shapeOf(scores).end()[-2], keys = shapeOf(scores).back();
  bool isSupported =
      width == shapeOf(spelling.mix).back() && sizeOf(spelling.mix) > 0 &&
      keys > 0 &&
      (isForCPU ? paysOnCPU(queries, keys, width) : suitsCuDNN(keys, width));
  // A mask or a softmax is no hazard here: the library keeps scores in FP32.
  auto mayBeHalf = [&](Operation *op) {
    auto pin = op->getAttrOfType<StringAttr>(attr::pin);
    return (!pin || pin == "half") &&
           (!isa<MatMulOp>(op) || verdicts.lookup(op).pin == Pin::Half);
  };
  auto hasThePrecision = [&](Operation *op) {
    return !isHalf(op->getOperand(0)) && (verdicts.empty() || mayBeHalf(op));
  };
  return isSupported && llvm::all_of(spelling.ops, hasThePrecision) &&
         llvm::none_of(spelling.masks, [&](const Spelling::Mask &mask) {
           return needsGradient.contains(mask.getSource());
         });
}

StridedView Recognizer::traceScaled(Value operand, bool isFlipped,
                                    int64_t heads) const {
  return traceHeads(operand, isFlipped, heads, [&](Operation *op) {
    // A scale may be what brings its operand into the half range.
    return verdicts.lookup(op).pin == Pin::Full ? Value()
                                                : matchScale(op).first;
  });
}

/// Any split of the batch axes into B and H is right. The best one is that in
/// which q already lies in memory.
int64_t Recognizer::countHeads(MatMulOp scores) const {
  StridedView q =
      traceScaled(scores.getLhs(), scores.getTransposeLhs(), /*heads=*/1);
  Shape shape = q.getShape();
  if (shape[0] > 1 && shape[1] > 1 && q.axes[0].back().stride == shape[3])
    return q.axes[0].back().size;
  return shapeOf(scores).size() > 3 ? shapeOf(scores).end()[-3] : 1;
}

/// On sm_90, cuDNN 9's backward kernels score the unused part of a tile as 0 at
/// these sizes. That gives NaN once a row's real scores are all below -89, as
/// they are under left padding and in some heads of language models.
static bool hasFaultyGradient(int64_t queries, int64_t keys, bool hasBias) {
  return queries == 1 || (hasBias && keys % 128 == 64);
}

FailureOr<Masks::Form> Recognizer::buildMask(TensorBuilder &b,
                                             const Spelling &spelling,
                                             ArrayRef<int64_t> scores) {
  // A finite fill replaces an earlier one, where their sum could be -inf.
  bool replaces = isForCPU && spelling.fills() && !spelling.adds();
  SmallVector<Value, 2> terms;
  for (const Spelling::Mask &mask : spelling.masks)
    terms.push_back(mask.buildTerm(
        replaces && !terms.empty() ? terms.pop_back_val() : Value()));
  if (isForCPU) {
    Masks::Form form = masks.simplifyExactly(b, terms, scores);
    // One bias cannot tell the scores that it replaces from those it adds to.
    if (form.bias && spelling.fills() && spelling.adds())
      return failure();
    return form;
  }
  Masks::Form form = masks.simplifyForHalf(b, terms, scores);
  if (isTraining &&
      hasFaultyGradient(scores[2], scores[3], form.bias != nullptr))
    return failure();
  // cuDNN accepts a bias that all queries share, but its gradients are then
  // wrong.
  if (isTraining && form.bias) {
    Shape perQuery(shapeOf(form.bias));
    perQuery[2] = scores[2];
    b.setLoc(b.getUnknownLoc());
    form.bias = broadcast(b.wrap(form.bias), perQuery);
  }
  return form;
}

LogicalResult Recognizer::rewrite(Spelling &spelling) {
  MatMulOp scores = spelling.scores, mix = spelling.mix;
  int64_t heads = countHeads(scores);
  std::array<StridedView, 3> views = {
      traceScaled(scores.getLhs(), scores.getTransposeLhs(), heads),
      traceScaled(scores.getRhs(), !scores.getTransposeRhs(), heads),
      traceHeads(mix.getRhs(), mix.getTransposeRhs(), heads)};
  auto &[q, k, v] = views;
  for (Operation *op : llvm::concat<Operation *>(q.skipped, k.skipped)) {
    spelling.scale *= matchScale(op).second;
    spelling.ops.push_back(op);
  }
  if (countRepeats(k) > 1 && countRepeats(k) == countRepeats(v)) {
    k.axes[2].pop_back();
    v.axes[2].pop_back();
  }

  TensorBuilder b(mix);
  SmallVector<Value, 3> operands;
  if (std::optional<StridedView> packed = pack(views))
    operands.push_back(packed->build(b));
  else
    for (const StridedView &view : views)
      operands.push_back(view.build(b));

  Shape shape = q.getShape();
  Shape rows = {shape[0], heads, shape[1], k.getShape()[1]};
  FailureOr<Masks::Form> mask = buildMask(b, spelling, rows);
  if (failed(mask))
    return failure();
  auto [bias, isCausal] = *mask;
  b.setLoc(mix.getLoc());
  rows.back() = 1;

  DropoutOp dropout = spelling.dropout;
  APFloat ratio = dropout ? dropout.getRatio() : APFloat(0.0F);
  Value counter;
  if (!ratio.isZero())
    counter = b.read(variables.getCounter(control::randomCounter));
  RankedTensorType type = mix.getType().clone(shape);
  auto attention = b.create<AttentionOp>(
      type, isTraining ? type.clone(rows) : Type(), operands, bias, counter,
      APFloat(static_cast<float>(spelling.scale)), isCausal, ratio,
      counter ? dropout.getStream() : 0);
  if (isForCPU) {
    attention.setFullBias(bias != nullptr);
    attention.setBiasFills(bias && spelling.fills());
    attention.setNanIfMasked(!spelling.softmax.getZeroIfMasked());
  }
  // A policy and a report still find each node.
  attention->setLoc(b.getFusedLoc(llvm::map_to_vector(
      spelling.ops, [](Operation *op) { return op->getLoc(); })));
  if (!verdicts.empty())
    Verdict{Pin::Half, verdicts.lookup(mix).basis,
            "fused attention, whose scores, softmax and sums are FP32"}
        .impose(attention);
  replaceResult(mix, b.wrap(attention.getResult()));
  return success();
}

namespace {
struct RecognizeAttention
    : demi::impl::RecognizeAttentionBase<RecognizeAttention> {
  using Base::Base;

  void runOnOperation() override {
    FloatType half;
    if (!cpu || precision != "fp32") {
      half = parseHalfType(precision, getOperation());
      if (!half)
        return signalPassFailure();
    }
    VariableTable variables(getOperation());
    TensorScanner scanner;
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      SmallVector<Spelling, 0> spellings;
      for (auto softmax : function.getOps<SoftmaxOp>())
        if (std::optional<Spelling> spelling = Spelling::match(softmax))
          spellings.push_back(std::move(*spelling));
      if (spellings.empty())
        continue;
      DenseMap<Operation *, Verdict> verdicts;
      if (half)
        verdicts = judgeForwardOps(function, variables, half, scanner);
      Recognizer recognizer(function, variables, std::move(verdicts), cpu);
      llvm::erase_if(spellings,
                     [&](Spelling &one) { return !recognizer.suits(one); });
      // The result of one attention can be the scores of the next.
      DenseSet<Operation *> replaced;
      for (Spelling &spelling : spellings)
        if (!replaced.contains(spelling.scores) &&
            succeeded(recognizer.rewrite(spelling)))
          replaced.insert(spelling.mix);
      // This leaves one bias for all the layers that share a mask.
      eraseDeadOps(function);
      IRRewriter rewriter(&getContext());
      DominanceInfo dominance;
      eliminateCommonSubExpressions(rewriter, dominance, function);
    }
  }
};
} // namespace
