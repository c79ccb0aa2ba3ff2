//===- GraphSurvey.cpp - Reading a report off an ONNX graph ---------------===//

#include "compiler/GraphSurvey.h"

#include "compiler/onnx/Inference.h"
#include "dialects/onnx/Values.h"
#include "passes/Precision/OnnxKinds.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

/// Stands for a size, or a tensor's rows, that inference has not found.
static constexpr double unknownSize = 128;

static double getSize(int64_t size) {
  return ShapedType::isStatic(size) ? static_cast<double>(size) : unknownSize;
}

/// A negative axis counts from the end.
static double getSize(Value value, int64_t axis) {
  TensorType type = getKnownType(value);
  if (!type || !type.hasRank())
    return unknownSize;
  axis += axis < 0 ? type.getRank() : 0;
  return axis >= 0 && axis < type.getRank() ? getSize(type.getDimSize(axis))
                                            : 1;
}

/// All unknown axes together count as the rows of a matrix, whose columns are
/// the known ones. A guess for each would grow with the rank.
static double countElements(Value value) {
  TensorType type = getKnownType(value);
  if (!type || !type.hasRank() ||
      (type.getRank() > 1 &&
       llvm::none_of(type.getShape(), ShapedType::isStatic)))
    return unknownSize * unknownSize;
  // The first of three or more axes is the batch, whose nominal size is 1.
  ArrayRef<int64_t> rows =
      type.getShape().drop_front(type.getRank() > 2 ? 1 : 0);
  double count = llvm::all_of(rows, ShapedType::isStatic) ? 1 : unknownSize;
  for (int64_t size :
       llvm::make_filter_range(type.getShape(), ShapedType::isStatic))
    count *= static_cast<double>(size);
  return count;
}

/// The product of the sizes of the letters that are summed over.
static double countEinsumTerms(NodeOp node) {
  auto text = dyn_cast_if_present<StringAttr>(getSetting(node, "equation"));
  std::string equation = text ? text.str() : "";
  std::erase(equation, ' ');
  auto [terms, kept] = StringRef(equation).split("->");
  std::map<char, double> summed;
  for (auto [term, operand] :
       llvm::zip(llvm::to_vector(llvm::split(terms, ',')), node.getInputs()))
    for (auto [axis, letter] : llvm::enumerate(term)) {
      bool isKept = terms.size() == equation.size() ? terms.count(letter) == 1
                                                    : kept.contains(letter);
      // After an ellipsis, axes count from the end.
      size_t shift = term.take_front(axis).contains('.') ? term.size() : 0;
      if (letter != '.' && !isKept)
        summed[letter] = getSize(operand, static_cast<int64_t>(axis - shift));
    }
  double count = 1;
  for (double size : llvm::make_second_range(summed))
    count *= size;
  return count;
}

static double countMultiplications(NodeOp node) {
  StringRef type = node.getOpType();
  Value first = node.getOperand(0), result = node.getResult(0);
  Value second = node.getOperand(node.getNumOperands() > 1 ? 1 : 0);
  double filter = countElements(second) / std::max(getSize(second, 0), 1.0);
  if (type == "ConvTranspose")
    return countElements(first) * filter;
  if (type.ends_with("Conv"))
    return countElements(result) * filter;
  if (type == "Einsum")
    return countElements(result) * countEinsumTerms(node);
  if (type == "Attention")
    return (countElements(first) + countElements(result)) * getSize(second, -2);
  return countElements(result) *
         getSize(getInnerSize(node).value_or(ShapedType::kDynamic));
}

static SmallVector<NodeOp> findFloatProducts(ModuleOp module) {
  SmallVector<NodeOp> products;
  module.walk([&](NodeOp node) {
    if (isOnnxProduct(node) && node.getNumOperands() > 0 &&
        node.getNumResults() > 0 &&
        isa_and_present<FloatType>(getKnownElementType(node.getResult(0))))
      products.push_back(node);
  });
  return products;
}

static bool isHalf(NodeOp node) {
  Type element = getKnownElementType(node.getResult(0));
  return node->hasAttr(attr::half) || element.isF16() || element.isBF16();
}

static double findHalfFlopShare(ModuleOp module, const Origins &origins) {
  SmallVector<NodeOp> products = findFloatProducts(module);
  if (llvm::none_of(products, isHalf))
    return 0;
  if (llvm::all_of(products, isHalf))
    return 1;

  IRMapping copies;
  OwningOpRef<ModuleOp> sized = cast<ModuleOp>(module->clone(copies));
  inferTypes(*sized, origins, {.useNominalSizes = true});
  double half = 0, all = 0;
  for (NodeOp product : products) {
    double count = countMultiplications(
        cast<NodeOp>(copies.lookup(product.getOperation())));
    all += count;
    half += isHalf(product) ? count : 0;
  }
  return all > 0 && std::isfinite(all) ? half / all : 0;
}

static uint64_t countWeightBytes(ModuleOp module) {
  uint64_t bytes = 0;
  module.walk([&](Operation *op) {
    for (Value result : op->getResults())
      if (ElementsAttr tensor = getStoredTensor(result);
          tensor && isa<FloatType>(tensor.getElementType()))
        bytes += tensor.size() *
                 (op->hasAttr(attr::storedAs)
                      ? 2
                      : tensor.getElementType().getIntOrFloatBitWidth() / 8);
  });
  return bytes;
}

void demi::surveyPlan(ModuleOp module, const Origins &origins, Report &report) {
  report.halfFlopShare = findHalfFlopShare(module, origins);
  report.weightBytesBefore = countWeightBytes(module);
  module.walk([&](NodeOp node) {
    if (node->hasAttr(attr::half))
      report.casts.naive += std::ssize(getNarrowed(node));
  });
}

void demi::surveyConversion(ModuleOp module, Report &report) {
  report.weightBytesAfter = countWeightBytes(module);
  Report::Casts &casts = report.casts;
  module.walk([&](Operation *op) {
    auto node = dyn_cast<NodeOp>(op);
    // A weight that is stored half, or a node that is told to make a half
    // result, does a cast's work.
    bool makesHalf = node && node->hasAttr(attr::half) &&
                     !getTypeSettingName(node).empty() &&
                     llvm::is_contained(getNarrowed(node), node.getResult(0));
    if (op->hasAttr(attr::added))
      ++casts.standalone;
    else if (op->hasAttr(attr::storedAs) || makesHalf)
      ++casts.fused;
  });
  casts.eliminated = casts.naive - casts.standalone - casts.fused;
}
