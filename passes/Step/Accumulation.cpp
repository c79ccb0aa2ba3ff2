//===- Accumulation.cpp - One step over several batches -------------------===//

#include "passes/Step/Accumulation.h"

#include "passes/Entry.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// A symbol, on an accumulator: the statistic whose next value it holds.
static constexpr llvm::StringLiteral pendingAttr = "demi.pending";

Findings Findings::takeFrom(func::FuncOp step, TensorBuilder &b,
                            const VariableTable &variables) {
  Findings found;
  func::ReturnOp end = getReturn(step);
  found.loss = b.wrap(end.getOperand(0));
  Value count = findResult(step, "count");
  found.count = count ? b.wrap(count) : b.scalar(1);
  for (auto [i, value] : llvm::enumerate(end.getOperands()))
    if (auto symbol =
            step.getResultAttrOfType<FlatSymbolRefAttr>(i, attr::gradient))
      found.gradients[variables.lookup(symbol)] = value;
  for (WriteOp write : llvm::make_early_inc_range(step.getOps<WriteOp>())) {
    found.statistics[variables.lookup(write.getVariableAttr())] =
        write.getValue();
    write.erase();
  }
  eraseOutputs(step);
  return found;
}

/// The first library call after both values, or else the end. Adding a gradient
/// there frees its memory soon, and leaves the kernels of its layer as they are
/// in a whole step.
static Operation *findNextCall(Value first, Value second) {
  Operation *op = &first.getParentBlock()->front();
  for (Operation *made : {first.getDefiningOp(), second.getDefiningOp()})
    if (made && !made->isBeforeInBlock(op))
      op = made->getNextNode();
  while (op->getNextNode() && !op->hasTrait<LibraryCall>())
    op = op->getNextNode();
  return op;
}

Accumulators::Accumulators(VariableTable &variables)
    : variables(variables), batches(variables.getAccumulator("batches")),
      count(variables.getAccumulator("count")),
      lossSum(variables.getAccumulator("loss_sum")) {}

void Accumulators::gatherFrom(func::FuncOp step) {
  TensorBuilder b(UnknownLoc::get(step.getContext()), getReturn(step));
  step->setAttr(attr::entry, b.getStringAttr("accumulate"));
  Findings found = Findings::takeFrom(step, b, variables);
  auto companionOf = [&](VariableOp variable, StringRef suffix) {
    return variables.getCompanion(variable, Role::Accumulator, suffix,
                                  variable.getType().getElementType());
  };
  for (auto [statistic, value] : found.statistics) {
    VariableOp pending = statistics[statistic] =
        companionOf(statistic, "pending");
    if (statistic.getRole() == Role::Accumulator)
      pending->setAttr(carriedAttr, b.getUnitAttr());
    else
      pending->setAttr(pendingAttr, FlatSymbolRefAttr::get(statistic));
    b.write(pending, value);
  }
  auto add = [&](VariableOp total, Term term) {
    b.write(total, b.read(total) + term);
  };
  add(batches, 1.0);
  // Each sum waits for the count, which may stand after a given backward pass.
  if (auto constant = found.count.value().getDefiningOp<ConstantOp>())
    constant->moveBefore(&step.front(), step.front().begin());
  b.setInsertionPoint(findNextCall(found.loss, found.count));
  add(count, found.count);
  add(lossSum, found.loss * found.count);

  // A later batch goes on from the statistics that the one before it left.
  for (ReadOp read : llvm::to_vector(step.getOps<ReadOp>())) {
    VariableOp pending = statistics.lookup(variables.getSource(read));
    if (!pending)
      continue;
    b.setInsertionPointAfter(read);
    Tensor isFirst = equal(b.read(batches), 0.0);
    Value latest = select(isFirst, b.wrap(read), b.read(pending));
    read.getResult().replaceAllUsesExcept(latest, latest.getDefiningOp());
  }

  for (auto [weight, gradient] : found.gradients) {
    b.setInsertionPoint(findNextCall(gradient, found.count));
    VariableOp sum = gradients[weight] = companionOf(weight, "gradient");
    sum->setAttr(attr::gradient, FlatSymbolRefAttr::get(weight));
    add(sum, b.wrap(gradient) * found.count);
  }
  appendResult(step, found.loss, "loss");
  appendResult(step, found.count, "count");
}

void Accumulators::adoptStatistics(ModuleOp module) {
  for (auto variable : module.getOps<VariableOp>())
    if (auto symbol = variable->getAttrOfType<FlatSymbolRefAttr>(pendingAttr))
      statistics[variables.lookup(symbol)] = variable;
}

Findings Accumulators::read(TensorBuilder &b) const {
  Findings found;
  found.count = b.read(count);
  Tensor total = b.read(lossSum);
  found.loss = total / select(found.count > 0.0, found.count, 1.0);
  found.areSums = true;
  for (auto [weight, sum] : gradients)
    found.gradients[weight] = b.read(sum);
  // A rank may have had no rows in this step.
  Tensor hasRun = b.read(batches) > 0.0;
  for (auto [statistic, pending] : statistics) {
    Tensor latest = b.read(pending);
    found.statistics[statistic] =
        statistic.getRole() == Role::Accumulator
            ? latest
            : select(hasRun, latest, b.read(statistic));
  }
  return found;
}

void Accumulators::clear(TensorBuilder &b) const {
  SmallVector<VariableOp> sums = {batches, count, lossSum};
  llvm::append_range(sums, llvm::make_second_range(gradients));
  for (VariableOp sum : sums)
    b.write(sum, b.splat(0, sum.getType()));
}
