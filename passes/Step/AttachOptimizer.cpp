//===- AttachOptimizer.cpp - From gradients to a whole step ---------------===//

#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Step/Update.h"
#include "passes/Step/UpdateRule.h"
#include "passes/TrainingStep.h"

namespace demi {
#define GEN_PASS_DEF_ATTACHOPTIMIZER
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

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
      update = buildEntry(&getContext(), "update");
      SymbolTable(getOperation())
          .insert(update, std::next(partial.back()->getIterator()));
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
  UpdateRecipe recipe{optimizer, dynamicScale};
  recipe.decays = [&](VariableOp weight) {
    return isDecayed(weight, decayBiasesAndNorms);
  };
  recipe.getMoment = [&](VariableOp weight, StringRef name) {
    return getMoment(variables, weight, name);
  };
  return attachUpdate(step, std::move(found), variables, recipe);
}
