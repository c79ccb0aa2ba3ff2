//===- AttachOptimizer.cpp - From gradients to a whole step ---------------===//

#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Step/LossScaler.h"
#include "passes/Step/Optimizers.h"

#include <limits>

namespace demi {
#define GEN_PASS_DEF_ATTACHOPTIMIZER
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

using Gradients = SmallVector<std::pair<VariableOp, Value>>;

static Gradients getGradients(func::FuncOp function, VariableTable &variables) {
  Gradients gradients;
  for (auto [i, value] : llvm::enumerate(getReturn(function).getOperands()))
    if (auto symbol =
            function.getResultAttrOfType<FlatSymbolRefAttr>(i, attr::gradient))
      gradients.emplace_back(variables.lookup(symbol), value);
  return gradients;
}

/// The norm of all unscaled gradients, which is finite only if each of their
/// elements is, so that one pass gives the norm and the check.
static Tensor measure(TensorBuilder &b, const Gradients &gradients,
                      const LossScaler &scaler) {
  SmallVector<Tensor> squares;
  for (auto [variable, gradient] : gradients) {
    // Reading a gradient as soon as it is made finds it in the cache.
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfterValue(gradient);
    Tensor unscaled = b.wrap(gradient) * scaler.getInverse();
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

namespace {
class AttachOptimizer
    : public demi::impl::AttachOptimizerBase<AttachOptimizer> {
public:
  using Base::Base;

  void runOnOperation() override {
    SmallVector<func::FuncOp> steps = getEntries(getOperation(), {"train"});
    if (steps.empty())
      return;
    VariableTable variables(getOperation());
    DenseSet<Operation *> trained;
    for (func::FuncOp step : steps) {
      Gradients gradients = getGradients(step, variables);
      trained.insert_range(llvm::make_first_range(gradients));
      if (failed(attach(step, gradients, variables)))
        return signalPassFailure();
    }
    for (auto variable : getOperation().getOps<VariableOp>()) {
      if (variable.getRole() != Role::Parameter || trained.contains(variable))
        continue;
      variable.setRole(Role::Frozen);
      variable.setReason("the loss has no gradient by it");
    }
  }

private:
  LogicalResult attach(func::FuncOp step, const Gradients &gradients,
                       VariableTable &variables);
};
} // namespace

LogicalResult AttachOptimizer::attach(func::FuncOp step,
                                      const Gradients &gradients,
                                      VariableTable &variables) {
  if (gradients.empty()) {
    InFlightDiagnostic error = emitError(getOperation().getLoc());
    error << "has nothing to train: the loss depends on no trainable weight";
    error.attachNote() << "--loss none compiles the forward pass alone";
    return error;
  }
  auto statistics = llvm::to_vector(step.getOps<WriteOp>());
  TensorBuilder b(UnknownLoc::get(&getContext()), &step.front().front());
  LossScaler scaler(b, variables, dynamicScale);

  b.setInsertionPoint(getReturn(step));
  Tensor loss = b.wrap(getReturn(step).getOperand(0));
  Value given = findResult(step, "count");
  Tensor count = given ? b.wrap(given) : b.scalar(1);
  Tensor counted = count > 0.0;
  Tensor norm = measure(b, gradients, scaler);
  Tensor lossFinite = isFinite(loss);
  Tensor finite = lossFinite & isFinite(norm);

  auto rule = Optimizer::create(optimizer, variables, finite & counted);
  if (!rule)
    return emitError(getOperation().getLoc())
           << "cannot be trained with the unknown optimizer '" << optimizer
           << "'";
  scaler.steer({lossFinite, finite, counted, norm});
  eraseOutputs(step);
  appendResult(step, loss, "loss");
  appendResult(step, count, "count");
  appendResult(step, norm, "grad_norm");
  appendResult(step, scaler.getScale(), "loss_scale");
  appendResult(step, rule->getRate(), "lr");
  appendResult(step, select(finite, 0.0, 1.0), "skipped");

  // All of an update waits for the check. Fusion could otherwise compute the
  // new moments beside the norm, and store them until they may be selected.
  Tensor unscale = select(finite, scaler.getInverse(), 0.0);
  for (auto [weight, gradient] : gradients)
    rule->update(weight, b.wrap(gradient) * unscale);
  for (WriteOp write : statistics) {
    rule->commit(variables.lookup(write.getVariableAttr()),
                 b.wrap(write.getValue()));
    write.erase();
  }
  eraseDeadOps(step);
  return success();
}
