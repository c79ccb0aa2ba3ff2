//===- HalfForms.cpp - Which of a node's values may be half ---------------===//
//
// A half form narrows one type variable of the schema: that of the node's data.
// Statistics, ratios, exponents and coordinates have their own, and stay FP32.
//
//===----------------------------------------------------------------------===//

#include "compiler/onnx/Inference.h"
#include "compiler/onnx/Messages.h"
#include "dialects/onnx/Values.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <onnx/defs/schema.h>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

namespace {
struct HalfForm {
  SmallVector<bool> narrows = {};
  /// Why there is none.
  std::string obstacle = {};
};
} // namespace

static bool isFull(Value value) {
  Type element = getKnownElementType(value);
  return element && element.isF32();
}

/// Why a half form that the schema allows is still of no use.
static StringRef findObjection(NodeOp node) {
  if (node.getDomain())
    return "only the ops of ONNX's default domain are converted";
  constexpr unsigned scores = 3;
  if (node.getOpType() == "Attention" && node.getNumResults() > scores &&
      !isOmitted(node.getResult(scores)))
    return "ONNX Runtime cannot return its scores in half precision";
  if (!node.getBodies().empty())
    return "values enter and leave its subgraphs in FP32";
  auto reduction =
      dyn_cast_if_present<StringAttr>(getSetting(node, "reduction"));
  if (node.getOpType().starts_with("Scatter") && reduction &&
      reduction != "none")
    return "ONNX Runtime cannot combine its updates in half precision";
  // ONNX Runtime widens a node that has no FP16 kernel only for its operands.
  if (getTypeSettingName(node) == "dtype" &&
      llvm::none_of(node.getInputs(), isFull))
    return "ONNX Runtime cannot make its result in half precision";
  return llvm::StringSwitch<StringRef>(node.getOpType())
      .Case("MeanVarianceNormalization", "ONNX defines it with FP32 constants")
      .Case("BitCast", "it reinterprets the bits of its operand")
      .Cases("DequantizeLinear", "QuantizeLinear",
             "half scales would change the quantization")
      .Cases("Optional", "OptionalGetElement", "OptionalHasElement",
             "optional values stay FP32")
      .StartsWith("Sequence", "sequences stay FP32")
      .Cases("ConcatFromSequence", "SplitToSequence", "sequences stay FP32")
      .Default("");
}

/// Whether the op's floats are all data, although their variables differ.
static bool narrowsEveryVariable(NodeOp node) {
  return llvm::is_contained({"Attention", "Bernoulli", "Cast", "CastLike",
                             "EyeLike", "RMSNormalization", "RandomNormalLike",
                             "RandomUniformLike"},
                            node.getOpType());
}

static HalfForm findHalfForm(NodeOp node, const onnx::OpSchema *schema,
                             Type half) {
  if (!schema)
    return {.obstacle = "ONNX does not define this op"};
  if (StringRef objection = findObjection(node); !objection.empty())
    return {.obstacle = objection.str()};

  SmallVector<Parameter> parameters = bindParameters(node, *schema);
  ArrayRef<Parameter> operands =
      ArrayRef(parameters).take_front(node.getNumOperands());
  ArrayRef<Parameter> results =
      ArrayRef(parameters).drop_front(operands.size());
  auto followsOperand = [&](const Parameter &result) {
    return llvm::any_of(operands, [&](const Parameter &operand) {
      return operand.variable == result.variable;
    });
  };
  // The data is the first result, or the first operand where that result only
  // tells something about it, as a comparison's does.
  const Parameter *data = nullptr;
  if (!results.empty() && isFull(results.front().value))
    data = &results.front();
  else if (!operands.empty() && isFull(operands.front().value) &&
           node.getOpType() != "OneHot")
    data = &operands.front();
  if (!narrowsEveryVariable(node) &&
      (!data || data->variable.empty() ||
       (!followsOperand(*data) && getTypeSettingName(node).empty())))
    return {.obstacle = "its FP32 values are settings, not data"};

  HalfForm form;
  StringRef spelling = half.isF16() ? "tensor(float16)" : "tensor(bfloat16)";
  for (const Parameter &parameter : parameters) {
    bool narrows =
        isFull(parameter.value) &&
        (narrowsEveryVariable(node) || parameter.variable == data->variable);
    if (narrows && !parameter.allows(spelling))
      return {.obstacle = llvm::formatv("{0} has no {1} form at this opset",
                                        schema->Name(),
                                        half.isF16() ? "FP16" : "BF16")};
    form.narrows.push_back(narrows);
  }
  return form;
}

void demi::annotateHalfForms(ModuleOp module, Type half) {
  Builder b(module);
  module.walk([&](NodeOp node) {
    if (node->hasAttr(attr::customClass) || isStandard(node, "Constant") ||
        llvm::none_of(llvm::concat<Value>(node.getInputs(), node.getOutputs()),
                      isFull))
      return;
    node->removeAttr(attr::narrows);
    node->removeAttr(attr::noHalfForm);
    HalfForm form = findHalfForm(node, findSchema(node), half);
    if (form.obstacle.empty())
      node->setAttr(attr::narrows, b.getDenseBoolArrayAttr(form.narrows));
    else
      node->setAttr(attr::noHalfForm, b.getStringAttr(form.obstacle));
  });
}

static int64_t getGraphOpset(NodeOp node) {
  return static_cast<int64_t>(node->getParentOfType<GraphOp>().getOpset());
}

std::optional<int64_t> demi::findOpsetWithHalfForm(NodeOp node, Type half) {
  const onnx::OpSchema *newest = findSchema(node, INT_MAX);
  if (node.getDomain() || !newest)
    return std::nullopt;
  for (int64_t opset = std::max<int64_t>(getGraphOpset(node), 1);
       opset <= newest->SinceVersion(); ++opset)
    if (findHalfForm(node, findSchema(node, opset), half).obstacle.empty())
      return opset;
  return std::nullopt;
}

bool demi::needsOwnOpset(NodeOp node) {
  return !node.getDomain() && node.getOpset() &&
         findSchema(node) != findSchema(node, getGraphOpset(node));
}
