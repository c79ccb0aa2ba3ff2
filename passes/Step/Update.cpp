//===- Update.cpp - The end of a step -------------------------------------===//

#include "passes/Step/Update.h"

#include "passes/Entry.h"
#include "passes/Step/LossScaler.h"
#include "passes/Step/UpdateRule.h"
#include "runtime/format/Controls.h"

#include <limits>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

func::FuncOp demi::buildEntry(MLIRContext *context, StringRef kind) {
  OpBuilder b(context);
  auto entry = b.create<func::FuncOp>(b.getUnknownLoc(), kind,
                                      b.getFunctionType({}, {}));
  entry->setAttr(attr::entry, b.getStringAttr(kind));
  b.setInsertionPointToStart(entry.addEntryBlock());
  b.create<func::ReturnOp>(b.getUnknownLoc());
  return entry;
}

/// The norm of all unscaled gradients, which is finite only if each of their
/// elements is, so that one pass gives the norm and the check.
static Tensor measure(TensorBuilder &b, const Findings &found, Tensor unscale) {
  SmallVector<Tensor> squares;
  DenseSet<Value> compact;
  for (Value gradient : llvm::make_second_range(found.gradients)) {
    if (auto spread = gradient.getDefiningOp<GatherOp>();
        spread && spread->hasAttr(attr::spreads)) {
      gradient = spread.getInput();
      if (!compact.insert(gradient).second)
        continue;
    }
    // Reading a gradient as soon as it is made finds it in the cache.
    OpBuilder::InsertionGuard guard(b);
    if (gradient.getDefiningOp())
      b.setInsertionPointAfterValue(gradient);
    Tensor unscaled = b.wrap(gradient) * unscale;
    squares.push_back(reduceAll(ReduceKind::Sum, unscaled * unscaled));
  }
  Tensor total = squares.front();
  for (Tensor square : llvm::drop_begin(squares))
    total = total + square;
  if (found.areShards)
    total = b.make<SumOverRanksOp>(total.type(), total.value());
  return sqrt(total);
}

static Tensor isFinite(Tensor x) {
  return abs(x) < std::numeric_limits<double>::infinity();
}

/// What the gradients are multiplied by, as in PyTorch's `clip_grad_norm_`.
static Tensor clip(Tensor norm, Tensor limit) {
  constexpr double epsilon = 1e-6;
  Tensor factor = minimum(limit / (norm + epsilon), 1.0);
  return select(limit > 0.0, factor, 1.0);
}

LogicalResult demi::attachUpdate(func::FuncOp step, Findings found,
                                 VariableTable &variables,
                                 const UpdateRecipe &recipe) {
  TensorBuilder &b = found.loss.builder();
  auto readControl = [&](StringRef name) {
    return b.read(variables.getControl(name, 0));
  };
  b.setInsertionPointToStart(&step.front());
  LossScaler scaler(b, variables, recipe.dynamicScale);
  Tensor unscale = scaler.getInverse();
  if (found.areSums) {
    b.setInsertionPointAfterValue(found.count);
    unscale = unscale / select(found.count > 0.0, found.count, 1.0);
  }

  b.setInsertionPoint(getReturn(step));
  LossScaler::Outcome outcome;
  Tensor norm = outcome.gradientNorm = measure(b, found, unscale);
  outcome.isCounted = found.count > 0.0;
  outcome.isLossFinite = isFinite(found.loss);
  Tensor finite = outcome.isFinite = outcome.isLossFinite & isFinite(norm);

  // A step that needs a diagnosis leaves all as it is for the host to replay,
  // and so do those that were queued behind it.
  Tensor isOdd = ~(finite | scaler.isRoutine(outcome));
  Tensor halts = isOdd & (readControl(control::watch) > 0.0);
  halts = halts | (readControl(control::halted) > 0.0);
  Tensor halted = select(halts, 1.0, 0.0), isLive = ~halts;
  b.write(variables.getControl(control::halted, 0), halted);

  Tensor applies = finite & outcome.isCounted & isLive;
  scaler.steer(outcome, isLive);

  // All of an update waits for the check. Fusion could otherwise compute the
  // new moments beside the norm, and store them until they may be selected.
  Tensor factor = unscale * clip(norm, readControl(control::clipNorm));
  factor = select(finite, factor, 0.0);
  Optimizer::Setting setting{variables, applies, recipe};
  Tensor rate;
  if (func::FuncOp own = findUpdateRule(step)) {
    for (Value &gradient : llvm::make_second_range(found.gradients))
      gradient = b.wrap(gradient) * factor;
    rate = inlineUpdateRule(own, found, setting);
  } else if (auto rule = Optimizer::create(recipe.optimizer, setting)) {
    for (auto [weight, gradient] : found.gradients)
      rule->update(weight, b.wrap(gradient) * factor);
    rate = rule->getRate();
  } else {
    return emitError(step->getParentOp()->getLoc())
           << "cannot be trained with the unknown optimizer '"
           << recipe.optimizer << "'";
  }
  for (auto [statistic, value] : found.statistics)
    setting.commit(statistic, b.wrap(value));

  appendResult(step, found.loss, "loss");
  appendResult(step, found.count, "count");
  appendResult(step, norm, "grad_norm");
  appendResult(step, scaler.getScale(), "loss_scale");
  appendResult(step, rate, "lr");
  appendResult(step, select(finite, 0.0, 1.0), "skipped");
  appendResult(step, halted, "halted");
  eraseDeadOps(step);
  return success();
}
