//===- AttachOptimizer.cpp - From gradients to a whole step ---------------===//

#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Step/Accumulation.h"
#include "passes/Step/LossScaler.h"
#include "passes/Step/Optimizers.h"
#include "passes/Step/UpdateRule.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Controls.h"

#include <limits>

namespace demi {
#define GEN_PASS_DEF_ATTACHOPTIMIZER
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// The norm of all unscaled gradients, which is finite only if each of their
/// elements is, so that one pass gives the norm and the check.
static Tensor measure(TensorBuilder &b, const Findings::ByVariable &gradients,
                      Tensor unscale) {
  SmallVector<Tensor> squares;
  for (Value gradient : llvm::make_second_range(gradients)) {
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

namespace {
class AttachOptimizer
    : public demi::impl::AttachOptimizerBase<AttachOptimizer> {
public:
  using Base::Base;

  void runOnOperation() override {
    SmallVector<func::FuncOp> steps = getEntries(getOperation(), {"train"});
    if (steps.empty())
      return;
    bool ownsRule = optimizer == "graph";
    if (!ownsRule && findUpdateRule(steps.front()))
      eraseUpdateRules(getOperation(), /*inlined=*/false);
    if (failed(freezeUntrained(steps)) ||
        (ownsRule && failed(checkUpdateRule(steps.front()))))
      return signalPassFailure();
    // Names must be taken before the table of variables lists the symbols.
    SmallVector<func::FuncOp> partial;
    func::FuncOp update;
    if (accumulate) {
      partial = wholeSteps ? copy(steps) : std::exchange(steps, {});
      update = addUpdateEntry(partial.back());
      if (ownsRule)
        update->setAttr(attr::updatedBy,
                        partial.front()->getAttr(attr::updatedBy));
    }

    VariableTable variables(getOperation());
    for (func::FuncOp step : steps)
      if (failed(finishWholeStep(step, variables)))
        return signalPassFailure();
    if (accumulate && failed(finishPartialSteps(partial, update, variables)))
      return signalPassFailure();
    if (ownsRule)
      eraseUpdateRules(getOperation(), /*inlined=*/true);
  }

private:
  LogicalResult checkUpdateRule(func::FuncOp step);
  LogicalResult freezeUntrained(ArrayRef<func::FuncOp> steps);
  SmallVector<func::FuncOp> copy(ArrayRef<func::FuncOp> steps);
  func::FuncOp addUpdateEntry(func::FuncOp after);
  LogicalResult finishWholeStep(func::FuncOp step, VariableTable &variables);
  LogicalResult finishPartialSteps(ArrayRef<func::FuncOp> steps,
                                   func::FuncOp update,
                                   VariableTable &variables);
  LogicalResult attach(func::FuncOp step, Findings found,
                       VariableTable &variables);
};
} // namespace

LogicalResult AttachOptimizer::freezeUntrained(ArrayRef<func::FuncOp> steps) {
  DenseSet<StringAttr> trained;
  for (func::FuncOp step : steps) {
    bool trains = false;
    for (unsigned i : llvm::seq(step.getNumResults())) {
      if (auto symbol =
              step.getResultAttrOfType<FlatSymbolRefAttr>(i, attr::gradient)) {
        trained.insert(symbol.getAttr());
        trains = true;
      }
    }
    if (trains)
      continue;
    InFlightDiagnostic error = emitError(getOperation().getLoc());
    error << "has nothing to train: the loss depends on no trainable weight";
    error.attachNote() << "--loss none compiles the forward pass alone";
    return error;
  }
  for (auto variable : getOperation().getOps<VariableOp>()) {
    if (variable.getRole() != Role::Parameter ||
        trained.contains(variable.getSymNameAttr()))
      continue;
    variable.setRole(Role::Frozen);
    variable.setReason("the loss has no gradient by it");
  }
  return success();
}

LogicalResult AttachOptimizer::checkUpdateRule(func::FuncOp step) {
  func::FuncOp rule = findUpdateRule(step);
  VariableTable variables(getOperation());
  auto updatesWeight = [&](WriteOp write) {
    return variables.lookup(write.getVariableAttr()).getRole() ==
           Role::Parameter;
  };
  bool hasRule = rule && llvm::any_of(rule.getOps<WriteOp>(), updatesWeight);
  if (hasRule && decayBiasesAndNorms)
    return success();
  InFlightDiagnostic error = emitError(getOperation().getLoc());
  error << (hasRule ? "has an optimizer of its own, which decides what decays"
                    : "has no optimizer of its own");
  error.attachNote()
      << "--optimizer chooses one of demi's"
      << (hasRule
              ? ""
              : ", and --ort-optimizer names ONNX Runtime's optimizer model");
  return error;
}

SmallVector<func::FuncOp> AttachOptimizer::copy(ArrayRef<func::FuncOp> steps) {
  SymbolTable symbols(getOperation());
  return llvm::map_to_vector(steps, [&](func::FuncOp step) {
    StringRef variant = step.getName();
    variant.consume_front("train");
    func::FuncOp twin = step.clone();
    twin.setName(("accumulate" + variant).str());
    symbols.insert(twin);
    return twin;
  });
}

func::FuncOp AttachOptimizer::addUpdateEntry(func::FuncOp after) {
  OpBuilder b(&getContext());
  auto update = b.create<func::FuncOp>(b.getUnknownLoc(), "update",
                                       b.getFunctionType({}, {}));
  update->setAttr(attr::entry, b.getStringAttr("update"));
  SymbolTable(getOperation()).insert(update, std::next(after->getIterator()));
  b.setInsertionPointToStart(update.addEntryBlock());
  b.create<func::ReturnOp>(b.getUnknownLoc());
  return update;
}

LogicalResult AttachOptimizer::finishWholeStep(func::FuncOp step,
                                               VariableTable &variables) {
  TensorBuilder b(UnknownLoc::get(&getContext()), getReturn(step));
  return attach(step, Findings::takeFrom(step, b, variables), variables);
}

LogicalResult AttachOptimizer::finishPartialSteps(ArrayRef<func::FuncOp> steps,
                                                  func::FuncOp update,
                                                  VariableTable &variables) {
  Accumulators accumulators(variables);
  for (func::FuncOp step : steps)
    accumulators.gatherFrom(step);
  TensorBuilder b(UnknownLoc::get(&getContext()), getReturn(update));
  if (failed(attach(update, accumulators.read(b), variables)))
    return failure();
  accumulators.clear(b);
  return success();
}

LogicalResult AttachOptimizer::attach(func::FuncOp step, Findings found,
                                      VariableTable &variables) {
  TensorBuilder &b = found.loss.builder();
  auto readControl = [&](StringRef name) {
    return b.read(variables.getControl(name, 0));
  };
  b.setInsertionPointToStart(&step.front());
  LossScaler scaler(b, variables, dynamicScale);
  Tensor unscale = scaler.getInverse();
  if (found.areSums) {
    b.setInsertionPointAfterValue(found.count);
    unscale = unscale / select(found.count > 0.0, found.count, 1.0);
  }

  b.setInsertionPoint(getReturn(step));
  LossScaler::Outcome outcome;
  Tensor norm = outcome.gradientNorm = measure(b, found.gradients, unscale);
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
  Optimizer::Setting setting{variables, applies, decayBiasesAndNorms};
  Tensor rate;
  if (func::FuncOp own = findUpdateRule(step)) {
    for (Value &gradient : llvm::make_second_range(found.gradients))
      gradient = b.wrap(gradient) * factor;
    rate = inlineUpdateRule(own, found, setting);
  } else if (auto rule = Optimizer::create(optimizer, setting)) {
    for (auto [weight, gradient] : found.gradients)
      rule->update(weight, b.wrap(gradient) * factor);
    rate = rule->getRate();
  } else {
    return emitError(getOperation().getLoc())
           << "cannot be trained with the unknown optimizer '" << optimizer
           << "'";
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
