//===- Decompose.cpp - Composites, spelled out ----------------------------===//

#include "dialects/demi/Annotations.h"
#include "dialects/demi/Formulas.h"
#include "dialects/demi/VariableTable.h"
#include "passes/Entry.h"
#include "passes/Fusion/BlockReductions.h"
#include "passes/Passes.h"
#include "runtime/format/Controls.h"

#include "llvm/ADT/TypeSwitch.h"

#include <limits>

namespace demi {
#define GEN_PASS_DEF_DECOMPOSE
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

using Results = SmallVector<Tensor, 3>;

namespace {
/// `x` is the first operand, in FP32.
struct Decompositions {
  TensorBuilder &b;
  Tensor x;
  function_ref<Value()> readCounter;

  Tensor rowMaximum() { return reduce(ReduceKind::Max, x, {-1}); }

  Results operator()(SoftmaxOp op) {
    if (!op.getZeroIfMasked()) {
      Tensor powers = exp(x - rowMaximum());
      return {powers * (1.0 / sum(powers, {-1}))};
    }
    // Both bounds change nothing but a row that is all -inf: any other sums to
    // at least 1.
    Tensor powers =
        exp(x - maximum(rowMaximum(), std::numeric_limits<float>::lowest()));
    return {powers * (1.0 / maximum(sum(powers, {-1}), 1.0))};
  }
  Results operator()(LogSoftmaxOp) {
    Tensor shifted = x - rowMaximum();
    return {shifted - log(sum(exp(shifted), {-1}))};
  }
  Results operator()(CrossEntropyOp op) {
    Tensor labels = b.wrap(op.getLabels()), shifted = x - rowMaximum();
    Tensor total = log(sum(exp(shifted), {-1}));
    Tensor loss = total - sum(select(oneHot(labels, x), shifted, 0.0), {-1});
    return {select(namesClass(labels, x.dim(-1)), loss, 0.0)};
  }
  Results operator()(NormalizeOp op) {
    return {standardize(x, op.getEpsilon()).value};
  }
  Results operator()(GeluOp op) { return {x * geluGate(x, op.getTanh())}; }
  Results operator()(DropoutOp op) {
    double ratio = op.getRatio().convertToDouble();
    Tensor keeps =
        b.make<RandomOp>(x.type(), readCounter(), op.getStream()) >= ratio;
    // A product, so that a dropped NaN still shows.
    return {x * select(keeps, 1 / (1 - ratio), 0.0)};
  }
  Results operator()(BatchNormOp op) {
    Tensor rows = flattenRows(x), center = b.wrap(op.getRunningMean());
    Tensor variance = b.wrap(op.getRunningVariance());
    if (op.getTraining()) {
      // Both moments in one pass. They are taken about the first row, since
      // E[x^2] - E[x]^2 would cancel where the mean is large.
      Tensor origin = slice(rows, /*axis=*/0, /*start=*/0, /*count=*/1);
      Tensor offset = rows - origin, first = mean(offset, {0});
      Tensor second = mean(offset * offset, {0});
      variance = reshape(maximum(second - first * first, 0.0), center.shape());
      center = reshape(origin + first, center.shape());
    }
    Tensor gain =
        b.wrap(op.getScale()) * inverseDeviation(variance, op.getEpsilon());
    Tensor scaled = (rows - center) * gain;
    return {reshape(scaled + b.wrap(op.getBias()), x.shape()), center,
            variance};
  }
};
} // namespace

static Value stripPlannedCasts(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  return cast && cast.getPlanned() ? stripPlannedCasts(cast.getInput()) : value;
}

/// A ReLU's gradient looks at the sign of its result. Behind a batch norm,
/// whose own gradient reads that norm's input, it is cheaper to normalize
/// again.
static void gateOnNormalizedValues(func::FuncOp function) {
  for (auto gate : function.getOps<CompareOp>()) {
    auto relu = stripPlannedCasts(gate.getLhs()).getDefiningOp<UnaryOp>();
    if (!relu || relu.getKind() != UnaryKind::Relu ||
        !gate->hasAttr(attr::backward) ||
        gate.getPredicate() != Predicate::Le ||
        getSplatValue(gate.getRhs()) != 0.0)
      continue;
    Value normalized = stripPlannedCasts(relu.getInput());
    if (normalized.getDefiningOp<BatchNormOp>())
      gate->setOperands(
          {normalized, TensorBuilder(gate).splat(0, typeOf(normalized))});
  }
}

/// Moves to the front each scalar that waits for no library call, such as the
/// count of labels. It would otherwise share a kernel with the sum of the
/// losses, and so keep their gradient out of the kernel that computes them.
static void hoistEarlyScalars(Block &body) {
  llvm::SetVector<Operation *> early;
  auto isEarly = [&](Value value) {
    return !value.getDefiningOp() || early.contains(value.getDefiningOp());
  };
  for (Operation &op : body.without_terminator())
    if (!op.hasTrait<LibraryCall>() && op.getNumResults() == 1 &&
        llvm::all_of(op.getOperands(), isEarly))
      early.insert(&op);

  DenseSet<Operation *> hoisted;
  for (Operation *op : llvm::reverse(early)) {
    if (!hoisted.contains(op) && sizeOf(op->getResult(0)) != 1)
      continue;
    for (Value operand : op->getOperands())
      hoisted.insert(operand.getDefiningOp());
    op->moveBefore(&body, body.begin());
  }
}

/// A kernel has a parameter for each tensor that it reads, and too few for a
/// stack of all the steps of an unrolled loop.
static void splitWideConcats(func::FuncOp function) {
  constexpr size_t widest = 64;
  for (auto op : function.getOps<ConcatOp>()) {
    TensorBuilder b(op);
    while (op.getNumOperands() > widest) {
      SmallVector<Value> runs;
      for (size_t first = 0; first < op.getNumOperands(); first += widest)
        runs.push_back(
            concat(llvm::map_to_vector(
                       op.getInputs().drop_front(first).take_front(widest),
                       [&](Value part) { return b.wrap(part); }),
                   static_cast<int64_t>(op.getAxis())));
      op->setOperands(runs);
    }
  }
}

static void decomposeComposites(func::FuncOp function,
                                VariableTable &variables) {
  Value counter;
  auto readCounter = [&] {
    if (!counter) {
      TensorBuilder b(UnknownLoc::get(function.getContext()),
                      &function.front().front());
      VariableOp variable = variables.getCounter(control::randomCounter);
      counter = b.read(variable);
      b.setInsertionPoint(getReturn(function));
      b.write(variable, b.wrap(counter) + 1.0);
    }
    return counter;
  };
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    // Attention has read the counter itself, which must still advance.
    if (auto attention = dyn_cast<AttentionOp>(op);
        attention && attention.getCounter() &&
        variables.getSource(attention.getCounter()))
      readCounter();
    TypeSwitch<Operation *>(&op)
        .Case<SoftmaxOp, LogSoftmaxOp, CrossEntropyOp, NormalizeOp, GeluOp,
              DropoutOp, BatchNormOp>([&](auto composite) {
          TensorBuilder b(&op);
          Tensor x = plannedCast(b.wrap(op.getOperand(0)), b.getF32Type());
          Results results = Decompositions{b, x, readCounter}(composite);
          for (auto [old, value] : llvm::zip_equal(op.getResults(), results))
            old.replaceAllUsesWith(plannedCast(value, elementTypeOf(old)));
          op.erase();
        });
  }
}

namespace {
struct Decompose : demi::impl::DecomposeBase<Decompose> {
  using Base::Base;

  void runOnOperation() override {
    VariableTable variables(getOperation());
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (gpu) {
        gateOnNormalizedValues(function);
        hoistEarlyScalars(function.front());
        splitWideConcats(function);
      }
      decomposeComposites(function, variables);
      for (auto op : function.getOps<ReduceOp>()) {
        TensorBuilder b(op);
        op.replaceAllUsesWith(reduceInBlocks(b, op, gpu).value());
      }
      eraseDeadOps(function);
    }
  }
};
} // namespace
