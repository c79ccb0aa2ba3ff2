//===- Decompose.cpp - Composites, spelled out ----------------------------===//

#include "dialects/demi/Formulas.h"
#include "dialects/demi/VariableTable.h"
#include "passes/Entry.h"
#include "passes/Fusion/BlockReductions.h"
#include "passes/Fusion/Rewrites.h"
#include "passes/Fusion/Roots.h"
#include "passes/Fusion/SharedStatistics.h"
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
    // These ops have read the counter themselves, and it must still advance.
    if (isa<AttentionOp, RandomOp>(op) &&
        llvm::any_of(op.getOperands(), [&](Value operand) {
          VariableOp source = variables.getSource(operand);
          return source && source.getRole() == Role::Control;
        }))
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
      if (separateCasts)
        for (auto op : function.getOps<CastOp>())
          if (op.getPlanned())
            op->setAttr(standaloneCast, UnitAttr::get(&getContext()));
      rewriteForFusion(function, gpu);
      decomposeComposites(function, variables);
      shareRowStatistics(function.front());
      for (auto op : function.getOps<ReduceOp>()) {
        TensorBuilder b(op);
        op.replaceAllUsesWith(reduceInBlocks(b, op, gpu).value());
      }
      eraseDeadOps(function);
    }
  }
};
} // namespace
