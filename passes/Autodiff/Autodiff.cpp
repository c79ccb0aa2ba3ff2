//===- Autodiff.cpp - Reverse-mode differentiation ------------------------===//

#include "dialects/demi/VariableTable.h"
#include "passes/Autodiff/GivenBackward.h"
#include "passes/Autodiff/Rules.h"
#include "passes/Entry.h"
#include "passes/Passes.h"
#include "runtime/format/Controls.h"

namespace demi {
#define GEN_PASS_DEF_AUTODIFF
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
/// Builds the backward pass of one function.
class Backward {
public:
  Backward(func::FuncOp function, VariableTable &variables)
      : function(function), variables(variables), end(getReturn(function)),
        b(UnknownLoc::get(function.getContext()), end),
        lastMarked(end->getPrevNode()) {}

  LogicalResult build();

private:
  void traceDependences();
  Tensor total(ArrayRef<Tensor> terms);
  LogicalResult propagate(Operation *op, int64_t id);
  /// Marks the ops built since the last call.
  void markNewOps(Attribute origin);

  func::FuncOp function;
  VariableTable &variables;
  func::ReturnOp end;
  TensorBuilder b;
  Operation *lastMarked;

  DenseSet<Value> followsParameter, followsInput;
  DenseMap<Value, SmallVector<Tensor, 1>> byValue;
  DenseMap<Operation *, SmallVector<Tensor, 1>> byVariable;
};
} // namespace

void Backward::traceDependences() {
  followsInput.insert_range(function.getArguments());
  for (Operation &op : function.front()) {
    auto readsAnyOf = [&](const DenseSet<Value> &values) {
      return llvm::any_of(op.getOperands(),
                          [&](Value value) { return values.contains(value); });
    };
    if (op.getNumResults() == 0)
      continue;
    if (readsAnyOf(followsInput))
      followsInput.insert_range(op.getResults());
    Value result = op.getResult(0);
    VariableOp source = variables.getSource(result);
    if (source ? source.getRole() == Role::Parameter
               : isFloat(result) && !isa<DetachOp>(op) &&
                     readsAnyOf(followsParameter))
      followsParameter.insert(result);
  }
}

void Backward::markNewOps(Attribute origin) {
  for (Operation *op = end->getPrevNode(); op != lastMarked;
       op = op->getPrevNode())
    op->setAttr(attr::backward, origin);
  lastMarked = end->getPrevNode();
}

Tensor Backward::total(ArrayRef<Tensor> terms) {
  Tensor sum = terms.front();
  for (Tensor term : terms.drop_front())
    sum = sum + term;
  markNewOps(b.getUnitAttr());
  return sum;
}

LogicalResult Backward::propagate(Operation *op, int64_t id) {
  Value result = op->getResult(0);
  SmallVector<Tensor, 1> terms = byValue.lookup(result);
  if (terms.empty())
    return success();
  if (VariableOp source = variables.getSource(result)) {
    byVariable[source].append(terms);
    return success();
  }
  b.setLoc(op->getLoc());
  FailureOr<OperandGradients> gradients = differentiate(op, total(terms));
  if (failed(gradients))
    return op->emitError("has no gradient");
  op->setAttr(attr::id, b.getI64IntegerAttr(id));
  markNewOps(b.getI64IntegerAttr(id));
  for (auto [operand, gradient] : llvm::zip(op->getOperands(), *gradients)) {
    if (!gradient || !followsParameter.contains(operand))
      continue;
    byValue[operand].push_back(gradient);
    if (op->hasTrait<Product>() && !followsInput.contains(operand))
      gradient.value().getDefiningOp()->setAttr(attr::weightGradient,
                                                b.getUnitAttr());
  }
  return success();
}

LogicalResult Backward::build() {
  if (end.getNumOperands() == 0 ||
      end.getOperand(0).getType() != RankedTensorType::get({}, b.getF32Type()))
    return function.emitError("expects a first result of tensor<f32>");
  traceDependences();
  auto forward = llvm::to_vector(
      llvm::make_pointer_range(function.front().without_terminator()));
  if (Value loss = end.getOperand(0); followsParameter.contains(loss))
    byValue[loss] = {b.read(variables.getControl(control::lossScale, 1))};
  for (int64_t id : llvm::reverse(llvm::seq<int64_t>(forward.size())))
    if (forward[id]->getNumResults() > 0 && failed(propagate(forward[id], id)))
      return failure();

  b.setLoc(b.getUnknownLoc());
  SmallVector<Value> gradients;
  SmallVector<DictionaryAttr> owners;
  for (auto variable :
       function->getParentOfType<ModuleOp>().getOps<VariableOp>()) {
    auto found = byVariable.find(variable);
    if (found == byVariable.end())
      continue;
    gradients.push_back(total(found->second));
    owners.push_back(b.getDictionaryAttr(
        {{attr::gradient, FlatSymbolRefAttr::get(variable)}}));
  }
  appendResults(function, gradients, owners);
  eraseDeadOps(function);
  return success();
}

namespace {
struct Autodiff : demi::impl::AutodiffBase<Autodiff> {
  void runOnOperation() override {
    VariableTable variables(getOperation());
    for (func::FuncOp function : getEntries(getOperation(), {"train"}))
      if (hasGivenBackward(function, variables))
        adoptGivenBackward(function, variables);
      else if (failed(Backward(function, variables).build()))
        return signalPassFailure();
    getOperation().walk([](DetachOp op) {
      op.replaceAllUsesWith(op.getInput());
      op.erase();
    });
  }
};
} // namespace
