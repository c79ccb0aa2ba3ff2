//===- GivenBackward.cpp - A backward pass that the model brings ----------===//

#include "passes/Autodiff/GivenBackward.h"

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Precision/DemiKinds.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Controls.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static Attribute getOwner(WriteOp write, const VariableTable &variables) {
  return variables.lookup(write.getVariableAttr())->getAttr(attr::gradient);
}

bool demi::hasGivenBackward(func::FuncOp function,
                            const VariableTable &variables) {
  return llvm::any_of(function.getOps<WriteOp>(), [&](WriteOp write) {
    return getOwner(write, variables) != nullptr;
  });
}

static SmallVector<ReadOp> findSeeds(func::FuncOp function, VariableOp scale) {
  return llvm::filter_to_vector(function.getOps<ReadOp>(), [&](ReadOp read) {
    return read.getVariable() == scale.getSymName();
  });
}

/// Whether scaling the `scaled` operands of `op` scales its result alike.
static bool keepsScale(Operation *op, const DenseSet<Value> &scaled) {
  auto isScaled = [&](Value value) { return scaled.contains(value); };
  bool hasOneFactor = llvm::count_if(op->getOperands(), isScaled) == 1;
  bool hasOnlyTerms = llvm::all_of(op->getOperands(), [&](Value value) {
    return isScaled(value) || !isFloat(value) || getSplatValue(value) == 0.0;
  });
  if (auto binary = dyn_cast<BinaryOp>(op)) {
    using enum BinaryKind;
    BinaryKind kind = binary.getKind();
    return kind == Mul   ? hasOneFactor
           : kind == Div ? !isScaled(binary.getRhs())
                         : (kind == Add || kind == Sub) && hasOnlyTerms;
  }
  if (auto unary = dyn_cast<UnaryOp>(op))
    return unary.getKind() == UnaryKind::Neg;
  if (op->hasTrait<Product>())
    return hasOneFactor;
  return hasOnlyTerms && isFloat(op->getResult(0)) &&
         (op->hasTrait<View>() ||
          isa<CastOp, DropoutOp, PoolGradOp, ReduceOp, ScatterAddOp, SelectOp>(
              op));
}

/// A true backward pass is linear in its seed. One that clips a gradient, or
/// adds a penalty to it, is not.
static bool followScale(func::FuncOp function, ValueRange gradients,
                        VariableOp scale) {
  DenseSet<Value> scaled;
  scaled.insert_range(findSeeds(function, scale));
  for (Operation &op : function.front().without_terminator()) {
    if (llvm::none_of(op.getOperands(),
                      [&](Value value) { return scaled.contains(value); }))
      continue;
    if (op.getNumResults() != 1 || !keepsScale(&op, scaled))
      return false;
    scaled.insert(op.getResult(0));
  }
  return llvm::all_of(gradients, [&](Value gradient) {
    return scaled.contains(gradient) || getSplatValue(gradient) == 0.0;
  });
}

static void scaleAtEnd(func::FuncOp function, MutableArrayRef<Value> gradients,
                       VariableOp scale) {
  for (ReadOp seed : findSeeds(function, scale))
    seed.replaceAllUsesWith(TensorBuilder(seed).scalar(1).value());
  TensorBuilder b(UnknownLoc::get(function.getContext()), getReturn(function));
  for (Value &gradient : gradients)
    gradient = b.wrap(gradient) * b.read(scale);
}

/// The ops that the results and the writes need.
static DenseSet<Operation *> findForwardOps(func::FuncOp function) {
  DenseSet<Operation *> forward;
  for (Operation &op : llvm::reverse(function.front()))
    if (op.getNumResults() == 0 || forward.contains(&op)) {
      forward.insert(&op);
      for (Value operand : op.getOperands())
        forward.insert(operand.getDefiningOp());
    }
  return forward;
}

/// Of a node's ops, the one whose precision its backward ops should follow.
static int getWeight(Operation *op) {
  return op->hasTrait<LibraryCall>()   ? 3
         : !canFollow(getDemiKind(op)) ? 2
                                       : !op->hasTrait<View>();
}

/// Links each backward op with a forward one, by the names of their nodes.
static void linkToForward(func::FuncOp function,
                          const DenseSet<Operation *> &forward) {
  Builder b(function);
  llvm::StringMap<Operation *> speakers;
  for (auto [id, op] : llvm::enumerate(function.front())) {
    SourceNode node = SourceNode::at(op.getLoc());
    if (!node)
      continue;
    if (forward.contains(&op)) {
      if (op.getNumOperands() == 0 || op.getNumResults() == 0)
        continue;
      op.setAttr(attr::id, b.getI64IntegerAttr(static_cast<int64_t>(id)));
      Operation *&speaker = speakers[node.name];
      if (!speaker || getWeight(&op) >= getWeight(speaker))
        speaker = &op;
      continue;
    }
    auto [name, rest] = node.name.getValue().rsplit(step::backwardInfix);
    Operation *origin = rest.empty() ? nullptr : speakers.lookup(name);
    // A product takes its origin's precision outright.
    if (origin && (origin->hasTrait<Product>() || !op.hasTrait<Product>()))
      op.setAttr(attr::backward, origin->getAttr(attr::id));
  }
}

static void markWeightGradients(ValueRange gradients,
                                const DenseSet<Operation *> &forward) {
  llvm::SetVector<Operation *> sources;
  auto visit = [&](ValueRange values) {
    for (Value value : values)
      if (Operation *op = value.getDefiningOp(); op && !forward.contains(op))
        sources.insert(op);
  };
  visit(gradients);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next];
    auto binary = dyn_cast<BinaryOp>(op);
    if (op->hasTrait<Product>())
      op->setAttr(attr::weightGradient, UnitAttr::get(op->getContext()));
    else if (op->hasTrait<View>() ||
             (binary && (binary.getKind() == BinaryKind::Add ||
                         getSplatValue(binary.getRhs()))))
      visit(op->getOperands());
  }
}

void demi::adoptGivenBackward(func::FuncOp function, VariableTable &variables) {
  Builder b(function);
  SmallVector<Value> gradients;
  SmallVector<DictionaryAttr> owners;
  for (WriteOp write : llvm::make_early_inc_range(function.getOps<WriteOp>())) {
    if (Attribute weight = getOwner(write, variables)) {
      gradients.push_back(write.getValue());
      owners.push_back(b.getDictionaryAttr({{attr::gradient, weight}}));
      write.erase();
    }
  }
  // Where the seed cannot carry the scale, half precision would underflow, so
  // the ops get no origin and stay in FP32.
  VariableOp scale = variables.getControl(control::lossScale, 1);
  bool isScaled = followScale(function, gradients, scale);
  if (!isScaled)
    scaleAtEnd(function, gradients, scale);

  DenseSet<Operation *> forward = findForwardOps(function);
  for (Operation &op : function.front())
    if (!forward.contains(&op))
      op.setAttr(attr::backward, b.getUnitAttr());
  if (isScaled)
    linkToForward(function, forward);
  markWeightGradients(gradients, forward);
  appendResults(function, gradients, owners);
  eraseDeadOps(function);
}
