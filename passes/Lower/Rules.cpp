//===- Rules.cpp - The table of ops that can be lowered -------------------===//

#include "passes/Lower/Rules.h"

#include "passes/Lower/Rules/Derivatives.h"

using namespace mlir;
using namespace demi::lower;

static constexpr std::pair<StringLiteral, void (*)(Rules &)> families[] = {
    {"Arithmetic, logic and casts", addElementwiseRules},
    {"Trigonometry", addTrigonometryRules},
    {"Activations", addActivationRules},
    {"Products", addProductRules},
    {"Attention", addAttentionRules},
    {"Convolution", addConvolutionRules},
    {"Pooling", addPoolRules},
    {"Resampling", addResizeRules},
    {"Norms", addNormRules},
    {"Reductions", addReductionRules},
    {"Sources", addSourceRules},
    {"Shapes", addShapeRules},
    {"Indexing", addIndexingRules},
    {"Scattering", addScatterRules},
    {"Sequences", addSequenceRules},
    {"Control flow", addControlFlowRules},
    {"Recurrent layers", addRecurrentRules},
    {"Dropout and random numbers", addRandomRules},
    {"Losses", addLossRules},
    {"Optimizers", addOptimizerRules},
    {"Gradients", addDerivativeRules},
    {"ONNX Runtime's training ops", addOnnxRuntimeRules},
    // No model has these, so they are not documented.
    {"", addStepRules},
};

const Rules &Rules::get() {
  static const Rules rules = [] {
    Rules all;
    for (auto [name, addTo] : families) {
      all.family = name;
      addTo(all);
    }
    return all;
  }();
  return rules;
}

const Rule *Rules::find(onnx_ir::NodeOp node) const {
  const auto *found =
      table.find({node.getDomain().value_or(""), node.getOpType()});
  return found == table.end() ? nullptr : &found->second;
}
