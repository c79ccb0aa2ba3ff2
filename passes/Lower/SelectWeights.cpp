//===- SelectWeights.cpp - Which weights the user wants trained -----------===//

#include "dialects/demi/Annotations.h"
#include "passes/FrozenWeights.h"
#include "passes/Lower/GraphQueries.h"
#include "passes/Lower/Passes.h"
#include "passes/Lower/Roles.h"
#include "passes/Lower/StepRoles.h"
#include "passes/Lower/Support.h"
#include "runtime/format/Text.h"

#include <regex>

namespace demi {
#define GEN_PASS_DEF_SELECTWEIGHTS
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::lower;
using namespace demi::onnx_ir;

/// `std::regex` recurses for each character, so the rest of a longer name is
/// not searched.
static constexpr size_t longestName = 1024;

/// LLD brings its own `std::regex`, built to abort where it should throw, and
/// the linker may prefer that one. It has no `std::wregex`.
static std::wstring widen(StringRef text) {
  return {text.bytes_begin(), text.bytes_end()};
}

namespace {
struct Weight {
  InitializerOp initializer;
  /// Whether it is trained when the user says nothing.
  bool isParameter = false;
  bool isWanted = false;
  /// The first `--freeze` that matches.
  const std::string *frozenBy = nullptr;
};

class SelectWeights : public demi::impl::SelectWeightsBase<SelectWeights> {
public:
  using Base::Base;

  void runOnOperation() override {
    if (freeze.empty() && trainable.empty())
      return;
    for (GraphOp graph : getOperation().getOps<GraphOp>())
      if (failed(select(graph)))
        return signalPassFailure();
  }

private:
  LogicalResult select(GraphOp graph);
  /// Reports an error and gives nothing, unless some weights match.
  SmallVector<Weight *> match(StringRef flag, const std::string &expression,
                              MutableArrayRef<Weight> weights);
  void mark(const Weight &weight);
};
} // namespace

SmallVector<Weight *> SelectWeights::match(StringRef flag,
                                           const std::string &expression,
                                           MutableArrayRef<Weight> weights) {
  auto refuse = [&] {
    return emitError(getOperation().getLoc())
           << flag << " " << quoted(expression) << " ";
  };
  SmallVector<Weight *> matches;
  SmallVector<StringRef> names;
  try {
    // LLVM's own expressions lack `\d` and lookahead, which users expect.
    std::wregex pattern(widen(expression));
    for (Weight &weight : weights) {
      names.push_back(weight.initializer.getLabel());
      std::wstring name = widen(names.back().take_front(longestName));
      if (std::regex_search(name, pattern))
        matches.push_back(&weight);
    }
  } catch (const std::regex_error &) {
    refuse().append("is not a valid regular expression").attachNote()
        << "it is searched for in each weight's name, as in "
           "'layer\\.[0-3]\\.'; '.*' stands for any text, and '\\(' for a "
           "parenthesis";
    return {};
  }
  if (!matches.empty())
    return matches;
  InFlightDiagnostic error = refuse() << "matches no weight";
  error.attachNote() << (names.empty()
                             ? "the model has no float initializers"
                             : "the model's weights are " + listNames(names) +
                                   "; --report lists them all");
  if (llvm::any_of(names, isExportersName))
    error.attachNote() << "the exporter renamed some weights; docs/models.md "
                          "has the export settings that keep their names";
  return {};
}

void SelectWeights::mark(const Weight &weight) {
  bool isTrained = !weight.frozenBy &&
                   (trainable.empty() ? weight.isParameter : weight.isWanted);
  // What is a constant anyway keeps its own reason, and may be folded.
  if (!isTrained && !weight.isParameter)
    return;
  Builder b(&getContext());
  weight.initializer->setAttr(ir::attr::selected, b.getBoolAttr(isTrained));
  if (!isTrained)
    weight.initializer->setAttr(
        ir::attr::reason,
        b.getStringAttr(weight.frozenBy
                            ? "it matches --freeze " + quoted(*weight.frozenBy)
                            : "it matches no --trainable"));
}

LogicalResult SelectWeights::select(GraphOp graph) {
  RoleAnalysis roles(graph);
  StepRoles stepRoles(graph);
  SmallVector<Weight> weights;
  for (InitializerOp initializer : graph.getOps<InitializerOp>())
    if (ElementsAttr values = readFloats(initializer)) {
      auto verdict = stepRoles ? stepRoles.classify(initializer)
                               : roles.classify(initializer, values);
      if (verdict && verdict->role != ir::Role::Moment)
        weights.push_back({initializer, verdict->role == ir::Role::Parameter});
    }

  for (const std::string &expression : trainable) {
    SmallVector<Weight *> matches = match("--trainable", expression, weights);
    if (matches.empty())
      return failure();
    // The name of a layer must not bring that layer's masks and buffers along.
    bool meansParameters = llvm::any_of(
        matches, [](const Weight *weight) { return weight->isParameter; });
    for (Weight *weight : matches)
      weight->isWanted |=
          weight->isParameter || roles.mayBeScalarWeight(weight->initializer) ||
          (!meansParameters && roles.canTrain(weight->initializer));
  }
  for (const std::string &expression : llvm::reverse(freeze)) {
    SmallVector<Weight *> matches = match("--freeze", expression, weights);
    if (matches.empty())
      return failure();
    for (Weight *weight : matches)
      weight->frozenBy = &expression;
  }

  bool trainsAny = false;
  for (const Weight &weight : weights) {
    mark(weight);
    auto choice =
        weight.initializer->getAttrOfType<BoolAttr>(ir::attr::selected);
    trainsAny |= choice && choice.getValue();
  }
  if (trainsAny)
    return success();
  InFlightDiagnostic error = emitError(getOperation().getLoc());
  error << "--freeze and --trainable leave no weight to train";
  error.attachNote() << "--freeze wins where both match, and no flag trains a "
                        "running statistic or what no gradient reaches";
  return error;
}
