//===- AttachLoss.cpp - Choose a loss, and attach it ----------------------===//

#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Step/Losses.h"

namespace demi {
#define GEN_PASS_DEF_ATTACHLOSS
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

static constexpr StringLiteral outputPrefix = "output:";

static StringRef getOutputName(func::FuncOp function, unsigned index) {
  auto name = function.getResultAttrOfType<StringAttr>(index, attr::name);
  return name ? name.getValue() : "";
}

static Shape withoutAxis(ArrayRef<int64_t> shape, int64_t axis) {
  Shape rest(shape);
  rest.erase(rest.begin() + axis);
  return rest;
}

/// Axes of size 1 aside, so that labels may be `[N]` or `[N, 1]`.
static bool haveSameAxes(ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs) {
  auto matters = [](int64_t size) { return size != 1; };
  return llvm::filter_to_vector(lhs, matters) ==
         llvm::filter_to_vector(rhs, matters);
}

/// The first axis of the first input that has one.
static int64_t getBatchSize(func::FuncOp function) {
  for (Value input : function.getArguments())
    if (!shapeOf(input).empty())
      return std::max<int64_t>(shapeOf(input).front(), 1);
  return 1;
}

/// Training on probabilities works, but badly, and nothing else would tell.
static void warnIfProbabilities(Value output, StringRef loss) {
  Operation *last = output.getDefiningOp();
  while (isa_and_present<ReshapeOp, TransposeOp>(last))
    last = last->getOperand(0).getDefiningOp();
  auto unary = dyn_cast_if_present<UnaryOp>(last);
  if (isa_and_present<SoftmaxOp>(last) ||
      (unary && unary.getKind() == UnaryKind::Sigmoid))
    emitWarning(last->getLoc())
        .append("gives probabilities, but ", loss, " takes logits")
        .attachNote()
        .append("export the model without that last node");
}

namespace {
class AttachLoss : public demi::impl::AttachLossBase<AttachLoss> {
public:
  using Base::Base;

  void runOnOperation() override {
    SmallVector<func::FuncOp> entries =
        getEntries(getOperation(), {"train", "evaluate"});
    if (entries.empty())
      return;
    if (failed(choose(entries.front())))
      return signalPassFailure();
    getOperation()->setAttr(attr::loss, StringAttr::get(&getContext(), chosen));
    for (func::FuncOp function : entries)
      if (failed(attach(function)))
        return signalPassFailure();
  }

private:
  InFlightDiagnostic refuse() { return emitError(getOperation().getLoc()); }
  bool hasLabels() const { return !labelType.empty(); }
  /// A given flag that only cross-entropy has a use for, if any.
  StringRef getClassFlag() const {
    return shiftLabels          ? "--shift-labels"
           : labelSmoothing > 0 ? "--label-smoothing"
                                : "";
  }

  bool fitsClassAxis(ArrayRef<int64_t> logits, int64_t candidate) const;
  std::string guess(func::FuncOp function);
  LogicalResult choose(func::FuncOp function);
  LogicalResult chooseAxis(ArrayRef<int64_t> logits, StringRef name);
  FailureOr<Tensor> getLabels(TensorBuilder &b, func::FuncOp function,
                              RankedTensorType type, ArrayRef<int64_t> range);
  FailureOr<Tensor> asSequences(Tensor labels, int64_t batchSize);
  FailureOr<Loss> build(TensorBuilder &b, func::FuncOp function);
  LogicalResult attach(func::FuncOp function);

  std::string chosen;
  int64_t axis = 0;
};
} // namespace

bool AttachLoss::fitsClassAxis(ArrayRef<int64_t> logits,
                               int64_t candidate) const {
  // A model may flatten its samples and their positions into one axis.
  return !hasLabels() ||
         haveSameAxes(labelShape, withoutAxis(logits, candidate)) ||
         (logits.size() == 2 &&
          ShapedType::getNumElements(labelShape) == logits[0]);
}

std::string AttachLoss::guess(func::FuncOp function) {
  Value named = findResult(function, "loss");
  if (named && sizeOf(named) == 1)
    return outputPrefix.str() + "loss";
  ArrayRef<int64_t> shape = shapeOf(getReturn(function).getOperand(0));
  if (shape.empty())
    return (outputPrefix + getOutputName(function, 0)).str();
  if (!getClassFlag().empty())
    return "cross-entropy";
  bool couldClassify = shape.size() > 1 && shape.back() > 1;
  if (!hasLabels())
    return couldClassify ? "cross-entropy" : "mse";
  // Class numbers are often saved as floats, so the shape tells more.
  if (labelType == "float")
    return couldClassify && fitsClassAxis(shape, std::ssize(shape) - 1)
               ? "cross-entropy"
               : "mse";
  return haveSameAxes(labelShape, shape) ? "bce" : "cross-entropy";
}

LogicalResult AttachLoss::choose(func::FuncOp function) {
  if (function.getNumResults() == 0)
    return refuse() << "has no output to take a loss of";
  chosen = loss == "auto" ? guess(function) : loss;

  StringRef name = chosen;
  bool isOutput = name.consume_front(outputPrefix);
  if (!isOutput && !llvm::is_contained({"cross-entropy", "mse", "bce"}, name))
    return refuse() << "cannot be trained with the unknown loss '" << name
                    << "'";
  if (!getClassFlag().empty() && chosen != "cross-entropy") {
    InFlightDiagnostic error = refuse();
    error << "has the loss " << chosen << ", but " << getClassFlag()
          << " applies only to --loss cross-entropy";
    if (isOutput)
      error.attachNote()
          << "a loss that the graph computes is used as it is: leave the flag "
             "out, or export the model with its logits as the first output";
    return error;
  }
  Value output =
      isOutput ? findResult(function, name) : getReturn(function).getOperand(0);
  if (!output) {
    InFlightDiagnostic error = refuse() << "has no output '" << name << "'";
    Diagnostic &note = error.attachNote() << "its outputs are ";
    llvm::interleaveComma(
        llvm::seq(function.getNumResults()), note,
        [&](unsigned i) { note << "'" << getOutputName(function, i) << "'"; });
    return error;
  }
  if (!isOutput)
    name = getOutputName(function, 0);
  if (!isFloat(output))
    return refuse() << "output '" << name
                    << "' does not hold floats, so no loss can be taken of it";
  if (isOutput)
    return success();

  if (chosen != "mse")
    warnIfProbabilities(output, chosen);
  if (chosen == "cross-entropy")
    return chooseAxis(shapeOf(output), name);
  if (hasLabels() && !haveSameAxes(labelShape, shapeOf(output)))
    return refuse() << "output '" << name << "' has shape [" << shapeOf(output)
                    << "], and " << chosen << " needs 'labels' of that shape, "
                    << "not [" << ArrayRef<int64_t>(labelShape) << "]";
  return success();
}

LogicalResult AttachLoss::chooseAxis(ArrayRef<int64_t> logits, StringRef name) {
  int64_t rank = std::ssize(logits);
  if (rank < 2)
    return refuse() << "output '" << name << "' has shape [" << logits
                    << "], but cross-entropy needs an axis of samples and one "
                       "of classes";
  auto fits = [&](int64_t candidate) {
    return fitsClassAxis(logits, candidate);
  };
  if (classAxis.empty()) {
    axis = !fits(rank - 1) && fits(1) ? 1 : rank - 1;
  } else {
    axis = classAxis[0] < 0 ? classAxis[0] + rank : classAxis[0];
    if (axis < 1 || axis >= rank)
      return refuse() << "output '" << name << "' has shape [" << logits
                      << "], so the class axis cannot be " << classAxis[0];
  }
  if (!fits(axis)) {
    InFlightDiagnostic error = refuse();
    error << "output '" << name << "' has shape [" << logits
          << "], and cross-entropy needs 'labels' of shape ["
          << ArrayRef(withoutAxis(logits, axis)) << "], not ["
          << ArrayRef<int64_t>(labelShape) << "]";
    if (haveSameAxes(labelShape, logits))
      error.attachNote()
          << "labels are class numbers: for one-hot rows, save labels.argmax("
          << axis << ")";
    return error;
  }
  if (logits[axis] == 1) {
    InFlightDiagnostic error = refuse();
    error << "output '" << name << "' has one class, so its cross-entropy is "
          << "always 0";
    error.attachNote() << "use --loss bce for one logit, or --loss mse";
    return error;
  }
  return success();
}

FailureOr<Tensor> AttachLoss::getLabels(TensorBuilder &b, func::FuncOp function,
                                        RankedTensorType type,
                                        ArrayRef<int64_t> range) {
  bool holdsClasses = type.getElementType().isInteger();
  StringAttr name = b.getStringAttr("labels");
  unsigned index = 0, count = function.getNumArguments();
  while (index < count && function.getArgAttr(index, attr::name) != name)
    ++index;
  if (index == count) {
    (void)function.insertArgument(index, type, nullptr, b.getLoc());
    function.setArgAttr(index, attr::name, name);
    function.setArgAttr(index, attr::declaredType,
                        b.getStringAttr(holdsClasses ? "int64" : "float32"));
  }
  Tensor labels = b.wrap(function.getArgument(index));
  if (!haveSameAxes(labels.shape(), type.getShape()) ||
      (holdsClasses && labels.elementType() != type.getElementType())) {
    InFlightDiagnostic error = refuse();
    error << "has an input 'labels' of its own, which does not suit " << chosen;
    error.attachNote() << "if it computes its loss, use --loss output:NAME";
    return error;
  }
  if (!range.empty())
    function.setArgAttr(index, attr::range, b.getDenseI64ArrayAttr(range));
  return reshape(cast(labels, type.getElementType()), type.getShape());
}

FailureOr<Tensor> AttachLoss::asSequences(Tensor labels, int64_t batchSize) {
  // A model may flatten its samples and their positions into one axis.
  int64_t positions =
      labels.rank() > 1 ? labels.dim(-1) : labels.size() / batchSize;
  if (positions < 2 || labels.size() % positions != 0) {
    InFlightDiagnostic error = refuse();
    error << "takes labels of shape [" << labels.shape()
          << "], which has no sequence for --shift-labels to shift along";
    error.attachNote() << "it is for logits of shape [batch, sequence, "
                          "classes], with two positions or more";
    return error;
  }
  return reshape(labels, {labels.size() / positions, positions});
}

FailureOr<Loss> AttachLoss::build(TensorBuilder &b, func::FuncOp function) {
  if (StringRef name = chosen; name.consume_front(outputPrefix))
    return ownLoss(b.wrap(findResult(function, name)), getBatchSize(function));

  Tensor output = b.wrap(getReturn(function).getOperand(0));
  if (chosen == "cross-entropy") {
    auto type = RankedTensorType::get(withoutAxis(output.shape(), axis),
                                      b.getI64Type());
    FailureOr<Tensor> labels =
        getLabels(b, function, type, {0, output.dim(axis) - 1, ignoredLabel});
    if (succeeded(labels) && shiftLabels)
      labels = asSequences(*labels, getBatchSize(function));
    if (failed(labels))
      return failure();
    return crossEntropy(moveAxis(output, axis, -1), *labels, shiftLabels,
                        labelSmoothing);
  }
  Shape range = chosen == "bce" ? Shape{0, 1} : Shape();
  FailureOr<Tensor> labels = getLabels(b, function, output.type(), range);
  if (failed(labels))
    return failure();
  return chosen == "bce" ? binaryCrossEntropy(output, *labels)
                         : meanSquaredError(output, *labels);
}

LogicalResult AttachLoss::attach(func::FuncOp function) {
  func::ReturnOp end = getReturn(function);
  Operation *lastOfModel = end->getPrevNode();
  TensorBuilder b(UnknownLoc::get(&getContext()), end);
  FailureOr<Loss> built = build(b, function);
  if (failed(built))
    return failure();
  for (Operation *op = end->getPrevNode(); op != lastOfModel;
       op = op->getPrevNode())
    if (!op->hasTrait<View>() && !isa<ConstantOp>(op))
      for (auto [name, text] :
           {std::pair<StringRef, StringRef>(attr::pin, "fp32"),
            {attr::basis, "assumed"},
            {attr::reason, "it is part of the loss"}})
        op->setAttr(name, b.getStringAttr(text));

  eraseOutputs(function);
  appendResult(function, built->mean, "loss");
  appendResult(function, built->count, "count");
  if (built->correct && getEntryKind(function) == "evaluate")
    appendResult(function, built->correct, "correct");
  eraseDeadOps(function);
  return success();
}
