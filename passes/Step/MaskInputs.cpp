//===- MaskInputs.cpp - Inputs in which -inf is no fault ------------------===//

#include "passes/Step/MaskInputs.h"

#include "dialects/demi/Ops.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Whether an operand's -inf comes out of `op` as it is.
static bool keepsInfinity(Operation *op) {
  auto binary = dyn_cast<BinaryOp>(op);
  if (!binary)
    return op->hasTrait<View>() || isa<CastOp, SelectOp>(op);
  using enum BinaryKind;
  std::optional<double> factor = getSplatValue(binary.getRhs());
  return llvm::is_contained({Add, Max, Min}, binary.getKind()) ||
         (llvm::is_contained({Mul, Div}, binary.getKind()) && factor > 0);
}

static bool isMask(Value input) {
  llvm::SmallSetVector<Value, 16> reached;
  reached.insert(input);
  bool meetsSoftmax = false, isAdded = false;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next].getUsers()) {
      if (isa<SoftmaxOp, CrossEntropyOp>(user))
        meetsSoftmax = true;
      else if (keepsInfinity(user))
        reached.insert(user->getResult(0));
      else if (!isa<CompareOp>(user))
        return false;
      isAdded |= isa<BinaryOp>(user);
    }
  }
  return meetsSoftmax && isAdded;
}

void demi::markMaskInputs(func::FuncOp function) {
  for (BlockArgument input : function.getArguments())
    if (isFloat(input) && isMask(input))
      function.setArgAttr(input.getArgNumber(), maskInputAttr,
                          UnitAttr::get(function.getContext()));
}
