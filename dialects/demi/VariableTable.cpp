//===- VariableTable.cpp - The variables of a module ----------------------===//

#include "dialects/demi/VariableTable.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace demi::ir;

VariableTable::VariableTable(ModuleOp module)
    : module(module), symbols(module) {
  for (auto variable : module.getOps<VariableOp>()) {
    byLabel[{variable.getRole(), variable.getLabelAttr()}] = last = variable;
    if (variable.getRole() == Role::Constant && variable.getInitialAttr())
      constants[variable.getInitialAttr()] = variable;
  }
}

VariableOp VariableTable::getSource(Value value) const {
  auto read = value.getDefiningOp<ReadOp>();
  return read ? lookup(read.getVariableAttr()) : nullptr;
}

VariableOp VariableTable::getControl(StringRef label, float initial) {
  auto type = RankedTensorType::get({}, Float32Type::get(module.getContext()));
  return getOrCreate(Role::Control, label, label, type,
                     DenseElementsAttr::get(type, initial));
}

VariableOp VariableTable::getCounter(StringRef label) {
  return getOrCreate(
      Role::Control, label, label,
      RankedTensorType::get({}, IntegerType::get(module.getContext(), 64)), {});
}

VariableOp VariableTable::getAccumulator(StringRef label) {
  return getOrCreate(
      Role::Accumulator, label, label,
      RankedTensorType::get({}, Float32Type::get(module.getContext())), {});
}

VariableOp VariableTable::getCompanion(VariableOp weight, Role role,
                                       StringRef suffix, Type elementType) {
  return getOrCreate(role, weight.getLabel() + "." + suffix,
                     weight.getSymName() + "." + suffix,
                     weight.getType().clone(elementType), {});
}

VariableOp VariableTable::getConstant(ElementsAttr value) {
  VariableOp &variable = constants[value];
  if (!variable) {
    std::string name = "constant" + std::to_string(constants.size() - 1);
    variable = getOrCreate(Role::Constant, name, name,
                           cast<RankedTensorType>(value.getType()), value);
  }
  return variable;
}

VariableOp VariableTable::getOrCreate(Role role, const Twine &label,
                                      const Twine &symbol,
                                      RankedTensorType type,
                                      ElementsAttr initial) {
  OpBuilder builder(module.getContext());
  VariableOp &variable = byLabel[{role, builder.getStringAttr(label)}];
  if (variable)
    return variable;
  variable = builder.create<VariableOp>(builder.getUnknownLoc(), symbol.str(),
                                        role, label.str(), type, initial,
                                        /*reason=*/nullptr);
  symbols.insert(variable,
                 last ? std::next(last->getIterator()) : module.begin());
  return last = variable;
}
