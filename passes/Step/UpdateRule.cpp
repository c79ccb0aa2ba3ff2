//===- UpdateRule.cpp - A training graph's own optimizer ------------------===//

#include "passes/Step/UpdateRule.h"

#include "passes/Entry.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Controls.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using func::FuncOp;

/// The weight whose gradient `variable` stands for, or null.
static VariableOp getOwner(VariableOp variable,
                           const VariableTable &variables) {
  auto symbol = variable->getAttrOfType<FlatSymbolRefAttr>(attr::gradient);
  return symbol ? variables.lookup(symbol) : nullptr;
}

static bool isRate(VariableOp variable) {
  return variable.getRole() == Role::Accumulator &&
         variable.getLabel() == step::rateVariable;
}

namespace {
/// What a value depends on, as a set of bits.
enum Source : unsigned { Batch = 1, AnyGradient = 2, TrainedGradient = 4 };

class Outliner {
public:
  Outliner(FuncOp entry, VariableTable &variables);

  void moveWritesTo(FuncOp rule);

private:
  /// A broadcast is cheaper to repeat than to carry.
  bool isCarried(Value value) const {
    return sources.lookup(value) == Batch &&
           !value.getDefiningOp<BroadcastOp>();
  }
  SmallVector<WriteOp> selectWrites();

  FuncOp entry;
  VariableTable &variables;
  DenseMap<Value, unsigned> sources;
};
} // namespace

Outliner::Outliner(FuncOp entry, VariableTable &variables)
    : entry(entry), variables(variables) {
  for (Value input : entry.getArguments())
    sources[input] = Batch;
  for (Operation &op : entry.front()) {
    unsigned all = 0;
    for (Value operand : op.getOperands())
      all |= sources.lookup(operand);
    if (auto read = dyn_cast<ReadOp>(op))
      if (VariableOp weight = getOwner(variables.getSource(read), variables))
        all = AnyGradient |
              (weight.getRole() == Role::Parameter ? TrainedGradient : 0U);
    for (Value result : op.getResults())
      sources[result] = all;
  }
}

/// Erases the updates of frozen weights and of their moments on the way.
SmallVector<WriteOp> Outliner::selectWrites() {
  SmallVector<WriteOp> writes;
  for (WriteOp write : llvm::make_early_inc_range(entry.getOps<WriteOp>())) {
    VariableOp variable = variables.lookup(write.getVariableAttr());
    unsigned from = sources.lookup(write.getValue());
    if (variable.getRole() == Role::Frozen || (from & ~Batch) == AnyGradient)
      write.erase();
    else if (!getOwner(variable, variables) &&
             (from != Batch || variable.getRole() == Role::Parameter ||
              isRate(variable)))
      writes.push_back(write);
  }
  return writes;
}

void Outliner::moveWritesTo(FuncOp rule) {
  SmallVector<WriteOp> writes = selectWrites();
  DenseSet<Operation *> moved(writes.begin(), writes.end());
  for (Operation &op : llvm::reverse(entry.front()))
    if (moved.contains(&op))
      for (Value operand : op.getOperands())
        if (!isCarried(operand))
          moved.insert(operand.getDefiningOp());

  TensorBuilder sender(getReturn(entry)), b(getReturn(rule));
  IRMapping mapping;
  int64_t count = 0;
  for (Operation &op : entry.front()) {
    if (!moved.contains(&op))
      continue;
    for (Value operand : op.getOperands()) {
      if (mapping.contains(operand))
        continue;
      // Variants share a carrier where their values have one type.
      std::string label =
          llvm::formatv("carried{0}.{1}", count++, Type(typeOf(operand)));
      VariableOp carrier = variables.getAccumulator(label);
      carrier.setType(typeOf(operand));
      sender.write(carrier, operand);
      mapping.map(operand, b.read(carrier).value());
    }
    b.clone(op, mapping);
  }
  for (WriteOp write : writes)
    write.erase();
  eraseDeadOps(entry);
}

void demi::outlineUpdateRule(FuncOp step, VariableTable &variables) {
  auto b = OpBuilder::atBlockEnd(step->getBlock());
  auto rule =
      b.create<FuncOp>(b.getUnknownLoc(), (step.getName() + ".rule").str(),
                       b.getFunctionType({}, {}));
  rule->setAttr(attr::updateRule, b.getUnitAttr());
  b.setInsertionPointToStart(rule.addEntryBlock());
  b.create<func::ReturnOp>(b.getUnknownLoc());
  step->setAttr(attr::updatedBy, FlatSymbolRefAttr::get(rule));
  Outliner(step, variables).moveWritesTo(rule);
}

FuncOp demi::findUpdateRule(FuncOp step) {
  auto symbol = step->getAttrOfType<FlatSymbolRefAttr>(attr::updatedBy);
  return symbol ? SymbolTable::lookupNearestSymbolFrom<FuncOp>(step, symbol)
                : nullptr;
}

Tensor demi::inlineUpdateRule(FuncOp rule, Findings &found,
                              const Optimizer::Setting &setting) {
  TensorBuilder &b = setting.apply.builder();
  VariableTable &variables = setting.variables;
  Tensor updates = setting.countUpdate(), rate = b.scalar(NAN);
  auto substitute = [&](VariableOp variable) -> Value {
    if (VariableOp weight = getOwner(variable, variables)) {
      Value gradient = found.gradients.lookup(weight);
      return gradient ? gradient : b.splat(0, weight.getType());
    }
    if (variable.getRole() == Role::Accumulator)
      return found.statistics.lookup(variable);
    if (variable.getRole() == Role::Control &&
        variable.getLabel() == StringRef(control::learningRate))
      return b.read(variable) * setting.followSchedule(updates);
    return b.read(variable);
  };

  IRMapping mapping;
  for (Operation &op : rule.front().without_terminator()) {
    if (auto read = dyn_cast<ReadOp>(op)) {
      mapping.map(read, substitute(variables.getSource(read)));
    } else if (auto write = dyn_cast<WriteOp>(op)) {
      VariableOp variable = variables.lookup(write.getVariableAttr());
      Tensor value = b.wrap(mapping.lookup(write.getValue()));
      if (isRate(variable))
        rate = value;
      else if (variable.getRole() != Role::Frozen)
        setting.commit(variable, value);
    } else {
      b.clone(op, mapping);
    }
  }
  found.statistics.remove_if(
      [](auto &entry) { return entry.first.getRole() == Role::Accumulator; });
  return rate;
}

void demi::eraseUpdateRules(ModuleOp module, bool inlined) {
  VariableTable variables(module);
  DenseSet<Operation *> used;
  for (FuncOp function : llvm::make_early_inc_range(module.getOps<FuncOp>())) {
    if (function->hasAttr(attr::updateRule)) {
      function.erase();
      continue;
    }
    bool hadRule = function->removeAttr(attr::updatedBy) != nullptr;
    for (WriteOp write :
         llvm::make_early_inc_range(function.getOps<WriteOp>())) {
      VariableOp variable = variables.lookup(write.getVariableAttr());
      if (hadRule && !inlined && variable.getRole() == Role::Accumulator)
        write.erase();
      else
        used.insert(variable);
    }
    for (ReadOp read : function.getOps<ReadOp>())
      used.insert(variables.getSource(read));
  }
  for (auto variable : llvm::make_early_inc_range(module.getOps<VariableOp>()))
    if (!used.contains(variable) &&
        llvm::is_contained({Role::Moment, Role::Accumulator, Role::Control},
                           variable.getRole()))
      variable.erase();
}
