//===- Calibrate.cpp - Planning precision with sample data ----------------===//

#include "compiler/calibrate/Calibrate.h"

#include "compiler/calibrate/Search.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Annotations.h"
#include "runtime/format/Text.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::calibration;
using namespace demi::onnx_ir;

static void recordRanges(GraphOp graph, const Run &reference) {
  Builder b(graph);
  graph.walk([&](Operation *op) {
    SmallVector<float> largest(op->getNumResults(), NAN), smallest(largest);
    bool isSeen = false;
    for (auto [i, result] : llvm::enumerate(op->getResults())) {
      const Run::Probe *probe = reference[Value(result)];
      if (!probe || probe->largest < 0)
        continue;
      isSeen = true;
      largest[i] = probe->largest;
      if (std::isfinite(probe->smallest))
        smallest[i] = probe->smallest;
    }
    if (!isSeen)
      return;
    op->setAttr(attr::observed, b.getDenseF32ArrayAttr(largest));
    op->setAttr(attr::observedSmallest, b.getDenseF32ArrayAttr(smallest));
  });
}

/// As in "node 'a' and 2 more".
static std::string describeNodes(ArrayRef<NodeOp> nodes) {
  auto first = ir::SourceNode::at(nodes.front()->getLoc());
  std::string text = "node " + quoted(first ? first.name.getValue() : "");
  if (nodes.size() > 1)
    text += " and " + std::to_string(nodes.size() - 1) + " more";
  return text;
}

/// Nodes that the samples never ran, such as those of a branch not taken.
static void warnOfUnreached(GraphOp graph, const Run &reference,
                            Report &report) {
  SmallVector<NodeOp> unreached;
  graph.walk([&](NodeOp node) {
    auto isMissed = [&](Value result) {
      return reference.sites->contains(result) && !reference[result];
    };
    if (node->hasAttr(attr::half) && llvm::any_of(node.getResults(), isMissed))
      unreached.push_back(node);
  });
  if (!unreached.empty())
    report.warnings.push_back(
        "the samples never reach " + describeNodes(unreached) +
        ", whose activations were assumed to fit half precision");
}

/// Why widening every node that can be widened leaves an error.
static std::string explainFloor(GraphOp graph) {
  SmallVector<NodeOp> pinned;
  graph.walk([&](NodeOp node) {
    if (node->hasAttr(attr::half) && node->hasAttr(ir::attr::pin))
      pinned.push_back(node);
  });
  if (pinned.empty())
    return "even in FP32, the model does not give the same result twice";
  return "the policy pins " + describeNodes(pinned) + " to half precision";
}

static void warnOfOutput(OutputOp op, const Deviation &deviation,
                         double tolerance, Report &report) {
  auto warn = [&](const Twine &text) {
    report.warnings.push_back(
        ("the output " + quoted(op.getLabel()) + " " + text).str());
  };
  double error = deviation.getError();
  if (error > tolerance) {
    std::string fault = llvm::formatv("has an error of {0:F2}%", 100 * error);
    if (std::isinf(error))
      fault =
          deviation.hasNewNonFinite() ? "has inf or NaN" : "is wholly wrong";
    warn(fault + " on the samples, which is over the tolerance: " +
         explainFloor(op->getParentOfType<GraphOp>()));
  } else if (int64_t count = deviation.getMismatches()) {
    warn(llvm::formatv("differs in {0} of its elements ({1:F3}%), because an "
                       "exact match would take most products out of half "
                       "precision; a tolerance of 0 demands one",
                       count, 100 * error));
  } else if (deviation.isAllNaN()) {
    warn("is NaN on every sample even in FP32, so its error is unknown");
  }
}

static Batches cutSamples(const Model &model, const OptimizeOptions &options) {
  try {
    return Batches(model.inputs(), options.calibration);
  } catch (const Error &error) {
    throw Error(escaped(options.calibrationName) + ": " + error.what());
  }
}

void demi::calibrate(const Model &model, ModuleOp module,
                     const Origins &origins, const OptimizeOptions &options,
                     function_ref<void()> plan, Report &report) try {
  GraphOp graph = *module.getOps<GraphOp>().begin();
  Batches batches = cutSamples(model, options);
  ProbedModel probed(module, origins, batches,
                     options.precision == "bf16" ? HalfFormat::BF16
                                                 : HalfFormat::FP16);
  recordRanges(graph, probed.getReference());
  Outcome outcome = widenUntilWithin(options.tolerance, graph, probed, plan);

  Report::Calibration summary;
  summary.tolerance = options.tolerance;
  summary.runs = outcome.runs;
  summary.widened = outcome.widened;
  for (auto [output, first, last] :
       llvm::zip_equal(getListedOutputs(graph), outcome.first, outcome.last)) {
    summary.outputs.push_back(
        {output.getLabel().str(), first.getError(), last.getError()});
    warnOfOutput(output, last, options.tolerance, report);
  }
  report.calibration = std::move(summary);
  if (batches.size() > 1)
    report.notes.push_back(
        llvm::formatv("split the samples into {0} batches to fit the inputs",
                      batches.size()));
  warnOfUnreached(graph, probed.getReference(), report);
} catch (const Refusal &refusal) {
  throw Error(
      escaped(model.path().string()) +
      ": ONNX Runtime cannot run the model on the calibration data: " +
      escaped(StringRef(refusal.what()).trim()) +
      "\nnote: without --calibrate, the model is converted with no run");
}
