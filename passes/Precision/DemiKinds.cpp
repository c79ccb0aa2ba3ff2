//===- DemiKinds.cpp - The demi dialect, for the analysis -----------------===//

#include "passes/Precision/DemiKinds.h"

#include "dialects/demi/Annotations.h"
#include "passes/FrozenWeights.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static OpKind getKind(UnaryOp op) {
  using enum UnaryKind;
  switch (op.getKind()) {
  case Exp:
    return OpKind::Exponential;
  case Log:
    return OpKind::Logarithm;
  case Sqrt:
    return OpKind::Root;
  case Sin:
  case Cos:
    return OpKind::Angle;
  case Floor:
  case Ceil:
  case Round:
    return OpKind::Rounding;
  case Tanh:
  case Sigmoid:
  case Erf:
    return OpKind::Squash;
  case Neg:
  case Abs:
  case Relu:
  case Not:
    break;
  }
  return OpKind::Follow;
}

static OpKind getKind(BinaryOp op) {
  using enum BinaryKind;
  switch (op.getKind()) {
  case Add:
  case Sub:
    return OpKind::Add;
  case Mul:
    return OpKind::Multiply;
  case Div:
    return OpKind::Divide;
  case Max:
    return OpKind::Maximum;
  case Min:
    return OpKind::Minimum;
  case Pow:
    return OpKind::Power;
  case And:
  case Or:
  case Xor:
    break;
  }
  return OpKind::Follow;
}

static OpKind getKind(CastOp op) {
  if (elementTypeOf(op.getInput()).isInteger(64))
    return OpKind::Convert;
  return elementTypeOf(op).isInteger(64) ? OpKind::Rounding : OpKind::Move;
}

static OpKind getKind(ReduceOp op) {
  return op.getKind() == ReduceKind::Sum ? OpKind::Sum : OpKind::Reduction;
}

static OpKind getKind(GatherOp op) {
  return op.getInput().getDefiningOp<ReadOp>() ? OpKind::Lookup : OpKind::Move;
}

OpKind demi::getDemiKind(Operation *op) {
  auto is = [](OpKind kind) { return [kind](Operation *) { return kind; }; };
  return TypeSwitch<Operation *, OpKind>(op)
      .Case<UnaryOp, BinaryOp, CastOp, ReduceOp, GatherOp>(
          [](auto typed) { return getKind(typed); })
      .Case<SoftmaxOp, CrossEntropyOp>(is(OpKind::Softmax))
      .Case<NormalizeOp, BatchNormOp>(is(OpKind::Normalization))
      .Case<LogSoftmaxOp, ScatterAddOp>(is(OpKind::Reduction))
      .Case<AttentionOp, AttentionGradOp>(is(OpKind::Product))
      .Case<DropoutOp>(is(OpKind::Move))
      .Default(is(op->hasTrait<Product>() ? OpKind::Product
                  : op->hasTrait<View>()  ? OpKind::Move
                                          : OpKind::Follow));
}

bool demi::hasHalfForm(Operation *op) {
  return op->getNumOperands() > 0 && op->getNumResults() > 0 &&
         !isa<CastOp, RandomOp, ScatterAddOp, BatchNormOp>(op);
}

bool demi::feedsLibraryCall(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<ReshapeOp>(user) ? feedsLibraryCall(user->getResult(0))
                                : user->hasTrait<LibraryCall>();
  });
}

static OpSummary summarize(Operation *op) {
  OpSummary summary{getDemiKind(op)};
  llvm::copy_if(op->getOperands(), std::back_inserter(summary.operands),
                isFloat);
  llvm::append_range(summary.narrowed, summary.operands);
  llvm::copy_if(op->getResults(), std::back_inserter(summary.narrowed),
                isFloat);
  if (summary.kind == OpKind::Sum)
    summary.terms = static_cast<double>(sizeOf(op->getOperand(0))) /
                    static_cast<double>(sizeOf(op->getResult(0)));
  if (auto product = dyn_cast<MatMulOp>(op))
    summary.terms = static_cast<double>(
        shapeOf(product.getLhs()).end()[product.getTransposeLhs() ? -2 : -1]);
  // Its result is a weighted mean of the values.
  if (auto attention = dyn_cast<AttentionOp>(op))
    summary.operands = {attention.getHeads().back()};
  return summary;
}

DenseMap<Operation *, Verdict>
demi::judgeForwardOps(func::FuncOp function, const VariableTable &variables,
                      FloatType half, TensorScanner &scanner) {
  SafetyAnalysis analysis(half, scanner);
  for (Value input : function.getArguments())
    analysis.addInput(input);
  for (Operation &op : function.front()) {
    if (op.getNumResults() == 0 || op.hasAttr(attr::backward))
      continue;
    Value result = op.getResult(0);
    VariableOp variable = variables.getSource(result);
    if (auto constant = dyn_cast<ConstantOp>(op))
      analysis.addConstant(result, constant.getValue());
    else if (variable && hasFixedValue(variable))
      analysis.addConstant(result, variable.getInitialAttr());
    else if (variable)
      analysis.addWeight(result, variable.getInitialAttr());
    else
      analysis.addOp(&op, summarize(&op));
  }
  return analysis.judge();
}
