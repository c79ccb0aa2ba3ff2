//===- Optimize.cpp - The pipeline of the ONNX converter ------------------===//

#include "compiler/Compiler.h"
#include "compiler/Diagnostics.h"
#include "compiler/GraphSurvey.h"
#include "compiler/Policy.h"
#include "compiler/StageDump.h"
#include "compiler/calibrate/Calibrate.h"
#include "compiler/onnx/Export.h"
#include "compiler/onnx/Import.h"
#include "compiler/onnx/Inference.h"
#include "compiler/onnx/Outline.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Values.h"
#include "passes/Convert/Passes.h"
#include "passes/Passes.h"
#include "passes/Precision/OnnxKinds.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using llvm::formatv;

/// Before it, `Cast` has no BF16.
static constexpr int64_t firstBF16Opset = 13;

namespace {
class Converter {
public:
  Converter(const Model &model, const OptimizeOptions &options);
  Report run(const std::filesystem::path &destination);

private:
  GraphOp getGraph() { return *module->getOps<GraphOp>().begin(); }
  int64_t getOpset() { return static_cast<int64_t>(getGraph().getOpset()); }
  void runPass(std::unique_ptr<Pass> pass);

  void import(bool isForCopy);
  void annotate();
  std::string explainObstacle(int64_t opset);
  void raiseOpset(int64_t opset);
  void reconcileOpsets();
  void raiseOpsetForBF16();
  /// Returns whether any node is to be half.
  bool plan();

  const Model &model;
  const OptimizeOptions &options;
  Policy policy;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  Diagnostics diagnostics;
  StageDump dump;
  Type half;
  Origins origins;
  OwningOpRef<ModuleOp> module;
  Report report;
};
} // namespace

Converter::Converter(const Model &model, const OptimizeOptions &options)
    : model(model), options(options), policy(Policy::read(options.policy)),
      diagnostics(context, model.path().string()), dump(options.dumpDirectory),
      origins{model} {
  if (options.precision != "fp16" && options.precision != "bf16")
    throw Error("unknown precision " + quoted(options.precision) +
                "\nnote: a model converts to fp16 or bf16");
  loadDialects(context);
  Builder b(&context);
  half = options.precision == "fp16" ? Type(b.getF16Type()) : b.getBF16Type();
  report.model = model.path().filename().string();
  report.precision = options.precision;
}

void Converter::runPass(std::unique_ptr<Pass> pass) {
  PassManager passes(&context);
  passes.addPass(std::move(pass));
  diagnostics.check(dump.run(passes, *module));
}

void Converter::import(bool isForCopy) {
  origins.isForCopy = isForCopy;
  module = importModel(origins, context);
  dump.write("import", *module);
  annotate();
}

void Converter::annotate() {
  auto isFloat = [&](OpResult result) {
    auto node = cast<NodeOp>(result.getOwner());
    const Policy::CustomOp *custom =
        policy.findCustomOp(node.getDomain().value_or(""), node.getOpType());
    return custom &&
           llvm::is_contained(custom->outputs, result.getResultNumber());
  };
  inferTypes(*module, origins, {.isFloat = isFloat});
  annotateHalfForms(*module, half);
  dump.write("annotate", *module);
}

/// Why the model cannot be raised to `opset`; empty if it can.
std::string Converter::explainObstacle(int64_t opset) {
  if (origins.hasForeignGraphs)
    return "the model has graphs that demi only copies, such as a training "
           "graph";
  std::optional<OpsetObstacle> obstacle = findOpsetObstacle(getGraph(), opset);
  if (!obstacle)
    return "";
  auto node = ir::SourceNode::at(obstacle->node.getLoc());
  return formatv("node {0} ({1}) {2}", quoted(node.name.getValue()),
                 escaped(node.op.getValue()), obstacle->reason);
}

void Converter::raiseOpset(int64_t opset) {
  runPass(createRaiseOpset({opset}));
  annotate();
}

/// A function may import another opset than the model. Once it is inlined, its
/// nodes and the graph's must share one.
void Converter::reconcileOpsets() {
  std::optional<int64_t> shared;
  module->walk([&](NodeOp node) {
    if (needsOwnOpset(node))
      shared = std::max({shared.value_or(firstBF16Opset), getOpset(),
                         static_cast<int64_t>(*node.getOpset())});
  });
  if (!shared)
    return;
  if (std::string obstacle = explainObstacle(*shared); !obstacle.empty())
    throw Error(formatv("{0}: its functions and its graph import different "
                        "opsets, and cannot share opset {1}: {2}\n"
                        "note: export the model again, with one opset",
                        escaped(model.path().string()), *shared, obstacle)
                    .str());
  raiseOpset(*shared);
}

/// Raises the opset as far as the products need it and the other nodes allow.
void Converter::raiseOpsetForBF16() {
  // The ops that wait for each opset, from the newest.
  std::map<int64_t, std::set<StringRef>, std::greater<>> waiting;
  SmallVector<NodeOp> customNodes;
  module->walk([&](NodeOp node) {
    auto pin = node->getAttrOfType<StringAttr>(ir::attr::pin);
    bool isCustom = node->hasAttr(attr::customClass);
    if (isCustom)
      customNodes.push_back(node);
    if (pin ? pin != "half" : !isOnnxProduct(node))
      return;
    std::optional<int64_t> opset = isCustom ? firstBF16Opset
                                   : node->hasAttr(attr::noHalfForm)
                                       ? findOpsetWithHalfForm(node, half)
                                       : std::nullopt;
    if (opset && *opset > getOpset() && *opset <= newestOpset)
      waiting[*opset].insert(node.getOpType());
  });
  for (const auto &[opset, ops] : waiting) {
    std::string obstacle = explainObstacle(opset);
    if (obstacle.empty())
      return raiseOpset(opset);
    report.warnings.push_back(
        formatv("{0}: {1} stays FP32: BF16 needs opset {2}, and the model's "
                "cannot be raised to it, because {3}\n"
                "note: export the model at opset {2}",
                escaped(model.path().string()), escaped(llvm::join(ops, ", ")),
                opset, obstacle));
  }
  if (getOpset() >= firstBF16Opset)
    return;
  for (NodeOp node : customNodes) {
    node->removeAttr(attr::narrows);
    node->setAttr(
        attr::noHalfForm,
        StringAttr::get(&context, "Cast has no BF16 form at this opset"));
  }
}

bool Converter::plan() {
  int64_t sourceOpset = getOpset();
  policy.apply(model, *module);
  reconcileOpsets();
  if (half.isBF16())
    raiseOpsetForBF16();
  auto planAnew = [&] {
    runPass(createPlanOnnxPrecision({options.precision}));
  };
  if (options.calibration.empty())
    planAnew();
  else
    calibrate(model, *module, origins, options, planAnew, report);

  bool hasHalfNodes = false;
  module->walk([&](NodeOp node) { hasHalfNodes |= node->hasAttr(attr::half); });
  if (hasHalfNodes && getOpset() != sourceOpset)
    report.notes.push_back(
        formatv("raised the opset from {0} to {1}", sourceOpset, getOpset()));
  if (hasHalfNodes && half.isBF16())
    report.notes.emplace_back("ONNX Runtime's CPU provider has few BF16 "
                              "kernels, and may not load this model");
  return hasHalfNodes;
}

Report Converter::run(const std::filesystem::path &destination) {
  bool wasConverted = isConverted(model);
  import(/*isForCopy=*/wasConverted);
  if (wasConverted)
    report.notes.emplace_back("demi has converted this model already");
  bool hasHalfNodes = !wasConverted && plan();
  report.nodes = outlineNodes(model, *module, options.precision);
  surveyPlan(*module, origins, report);

  if (hasHalfNodes)
    runPass(createPlaceCasts({options.precision}));
  surveyConversion(*module, report);
  // Inlining and a raised opset would be changes for nothing.
  if (!hasHalfNodes && !wasConverted)
    import(/*isForCopy=*/true);
  exportModel(*module, origins, destination);
  llvm::append_range(report.warnings, diagnostics.getWarnings());
  return std::move(report);
}

Report demi::optimize(const Model &model, const OptimizeOptions &options,
                      const std::filesystem::path &destination) {
  return Converter(model, options).run(destination);
}
