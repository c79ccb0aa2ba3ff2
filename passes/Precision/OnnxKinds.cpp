//===- OnnxKinds.cpp - The onnx dialect, for the analysis -----------------===//

#include "passes/Precision/OnnxKinds.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

/// An op that is not listed is opaque, and stays in FP32.
static const llvm::StringMap<OpKind> &getStandardKinds() {
  using enum OpKind;
  static constexpr std::pair<OpKind, StringLiteral> table[] = {
      {Product, "Attention Conv ConvTranspose DeformConv Einsum Gemm MatMul"},
      {Move,
       "Cast CastLike CenterCropPad Compress Concat ConstantOfShape "
       "DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND "
       "Identity OneHot Pad Reshape ReverseSequence Scatter ScatterElements "
       "ScatterND Shape Size Slice SpaceToDepth Split Squeeze TensorScatter "
       "Tile Transpose Trilu Unsqueeze"},
      {Add, "Add Mean Sub Sum"},
      {Multiply, "Mul"},
      {Divide, "Div Reciprocal"},
      {Maximum, "Max"},
      {Minimum, "Min"},
      {Follow,
       "Abs ArgMax ArgMin AveragePool Celu Clip Col2Im Elu Equal EyeLike "
       "Gelu GlobalMaxPool Greater GreaterOrEqual HardSwish IsInf IsNaN "
       "LeakyRelu Less LessOrEqual MaxPool MaxUnpool Mish Neg PRelu "
       "ReduceMax ReduceMin Relu Resize RotaryEmbedding Selu Shrink Softplus "
       "Swish ThresholdedRelu TopK Upsample Where"},
      {Squash, "Atan Erf HardSigmoid Hardmax Sigmoid Sign Softsign Tanh"},
      {Exponential, "Cosh Exp Sinh"},
      {Power, "Det Pow ReduceProd ReduceSumSquare"},
      {Root, "Sqrt"},
      {Logarithm, "Acos Acosh Asin Asinh Atanh Log"},
      {Angle, "Cos Sin Tan"},
      {Rounding,
       "Ceil Floor Mod NonMaxSuppression NonZero QuantizeLinear Round Unique"},
      {Convert, "Range"},
      {Sum, "ReduceL1 ReduceSum"},
      {RunningSum, "CumSum"},
      {Reduction,
       "GlobalAveragePool GlobalLpPool GridSample LogSoftmax LpPool ReduceL2 "
       "ReduceLogSum ReduceLogSumExp ReduceMean RoiAlign"},
      {Softmax, "NegativeLogLikelihoodLoss Softmax SoftmaxCrossEntropyLoss"},
      {Normalization,
       "BatchNormalization GroupNormalization InstanceNormalization LRN "
       "LayerNormalization LpNormalization MeanVarianceNormalization "
       "RMSNormalization"}};
  static const llvm::StringMap<OpKind> kinds = [] {
    llvm::StringMap<OpKind> byName;
    for (auto [kind, names] : table)
      for (StringRef name : llvm::split(names, ' '))
        byName[name] = kind;
    return byName;
  }();
  return kinds;
}

static bool holdsFloats(Value value) {
  return isa_and_present<FloatType>(getKnownElementType(value));
}

static bool holdsNumbers(Value value) {
  auto integer = dyn_cast_if_present<IntegerType>(getKnownElementType(value));
  return integer && integer.getWidth() > 1;
}

static bool isStoredNumber(Value value) {
  TensorType type = getKnownType(value);
  return isStoredTensor(value) && type && type.hasStaticShape() &&
         type.getNumElements() == 1;
}

OpKind demi::getOnnxKind(NodeOp node) {
  if (auto declared = node->getAttrOfType<StringAttr>(attr::customClass))
    return declared == "product" ? OpKind::Product : OpKind::Follow;
  auto found = getStandardKinds().find(node.getOpType());
  if (node.getDomain() || found == getStandardKinds().end() ||
      node.getNumOperands() == 0 || node.getNumResults() == 0)
    return OpKind::Opaque;

  StringRef type = node.getOpType();
  Value first = node.getOperand(0);
  if (type == "Cast" || type == "CastLike") {
    if (holdsNumbers(node.getResult(0)))
      return OpKind::Rounding;
    if (holdsNumbers(first) && !isStoredNumber(first))
      return OpKind::Convert;
  }
  if (type == "Gather" && isStoredTensor(first))
    return OpKind::Lookup;
  if (type == "Einsum" && node.getNumOperands() == 1)
    return OpKind::Sum;
  if (type.starts_with("Scatter") && getSetting(node, "reduction") &&
      getSetting(node, "reduction") !=
          StringAttr::get(node.getContext(), "none"))
    return OpKind::Sum;
  // With its statistics given, and left in FP32, this only scales and shifts.
  if (type == "BatchNormalization" && node.getNumResults() == 1 &&
      getNarrowed(node).size() == 2)
    return OpKind::Squash;
  return found->second;
}

/// The terms of each sum, where the shapes tell.
static double countTerms(NodeOp node) {
  auto countKnown = [](Value value) {
    TensorType type = getKnownType(value);
    double count = 1;
    for (int64_t size :
         type &&type.hasRank() ? type.getShape() : ArrayRef<int64_t>())
      count *= static_cast<double>(std::max<int64_t>(size, 1));
    return count;
  };
  TensorType result = getKnownType(node.getResult(0));
  if (!result || !result.hasRank())
    return 1;
  return std::max(
      countKnown(node.getOperand(0)) / countKnown(node.getResult(0)), 1.0);
}

std::optional<int64_t> demi::getInnerSize(NodeOp product) {
  for (auto [operand, flag] :
       llvm::zip(product.getInputs(), std::array{"transA", "transB"})) {
    TensorType type = getKnownType(operand);
    if (!type || !type.hasRank() || type.getRank() == 0)
      continue;
    bool isLast = (flag == StringRef("transA")) ==
                  (getIntegerSetting(product, flag, 0) == 0);
    int64_t size =
        type.getShape().end()[isLast || type.getRank() == 1 ? -1 : -2];
    if (ShapedType::isStatic(size))
      return size;
  }
  return std::nullopt;
}

static OpSummary summarize(NodeOp node) {
  OpSummary summary{getOnnxKind(node)};
  summary.narrowed = getNarrowed(node);
  if (summary.kind == OpKind::Opaque)
    return summary;

  // The other operands of these do not show in the result's size.
  StringRef type = node.getOpType();
  bool firstOnly = llvm::is_contained(
      {"CastLike", "Clip", "Dropout", "PRelu", "Resize", "Upsample"}, type);
  for (auto [index, operand] : llvm::enumerate(node.getInputs())) {
    if (index > 0 && firstOnly && type != "CastLike" && holdsFloats(operand) &&
        !llvm::is_contained(summary.narrowed, operand))
      summary.settings.push_back(operand);
    bool isCastNumber = type.starts_with("Cast") && isStoredNumber(operand);
    if ((index == 0 || !firstOnly) && (holdsFloats(operand) || isCastNumber))
      summary.operands.push_back(operand);
  }
  if (type == "EyeLike")
    summary.operands.clear();
  if (summary.kind == OpKind::Sum)
    summary.terms = countTerms(node);
  if (isStandard(node, "MatMul") || isStandard(node, "Gemm"))
    summary.terms = static_cast<double>(getInnerSize(node).value_or(1));
  if (auto alpha = dyn_cast_if_present<FloatAttr>(getSetting(node, "alpha"));
      alpha && type == "Gemm")
    summary.factor = std::abs(alpha.getValueAsDouble());
  return summary;
}

/// A file does not say which of its tensors were learned. Matrices are taken
/// for weights, and so are vectors that it names.
static void addStored(SafetyAnalysis &analysis, Value value) {
  ElementsAttr tensor = getStoredTensor(value);
  bool isNamed = isa<InitializerOp>(value.getDefiningOp());
  auto axes = tensor ? llvm::count_if(tensor.getShapedType().getShape(),
                                      [](int64_t size) { return size > 1; })
                     : 0;
  if (axes > (isNamed ? 0 : 1))
    analysis.addWeight(value, tensor);
  else
    analysis.addConstant(value, tensor);
}

void demi::addGraph(SafetyAnalysis &analysis, GraphOp graph) {
  graph.walk([&](Operation *op) {
    if (auto seen = op->getAttrOfType<DenseF32ArrayAttr>(attr::observed))
      for (auto [result, largest] :
           llvm::zip(op->getResults(), seen.asArrayRef()))
        if (!std::isnan(largest))
          analysis.observe(result, largest);

    auto node = dyn_cast<NodeOp>(op);
    if (auto input = dyn_cast<InputOp>(op)) {
      analysis.addInput(input);
    } else if (op->getNumResults() == 1 &&
               (isa<InitializerOp>(op) || isStandard(node, "Constant"))) {
      addStored(analysis, op->getResult(0));
    } else if (node) {
      if (isStandard(node, "ConstantOfShape") && node.getNumResults() == 1)
        analysis.addConstant(
            node.getResult(0),
            dyn_cast_if_present<ElementsAttr>(getSetting(node, "value")));
      analysis.addOp(node, summarize(node));
    }
  });
}
