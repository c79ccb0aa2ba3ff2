//===- Survey.cpp - Reading a report off the IR ---------------------------===//

#include "compiler/Survey.h"

#include "dialects/demi/Annotations.h"
#include "dialects/demi/Ops.h"
#include "passes/Precision/DemiKinds.h"
#include "passes/Recompute/Costs.h"
#include "passes/Recompute/Passes.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

int64_t demi::countPlannedCasts(func::FuncOp entry) {
  return llvm::count_if(entry.getOps<CastOp>(),
                        [](CastOp op) { return op.getPlanned(); });
}

static StringRef getPrecision(Operation *op) {
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (isHalf(value) && !isa<CastOp>(op))
      return elementTypeOf(value).isF16() ? "fp16" : "bf16";
  return "fp32";
}

/// A node may lower to several ops. The most telling one speaks for it.
static int getWeight(Operation *op) {
  if (getDemiKind(op) == OpKind::Product)
    return 5;
  if (op->hasTrait<View>())
    return isa<GatherOp, ConcatOp>(op) ? 2 : 1;
  return getPrecision(op) == "fp32" ? 4 : 3;
}

void demi::surveyPrecision(func::FuncOp entry, Report &report) {
  double half = 0, all = 0;
  std::map<std::pair<StringRef, StringRef>, Operation *> speakers;
  for (Operation &op : entry.front()) {
    if (getDemiKind(&op) == OpKind::Product) {
      all += countMultiplications(&op);
      half += isHalf(op.getOperand(0)) ? countMultiplications(&op) : 0;
    }
    if (!op.hasAttr(attr::reason))
      continue;
    // A composite stands for several nodes.
    op.getLoc()->walk([&](Location loc) {
      if (SourceNode node = SourceNode::at(loc)) {
        Operation *&speaker = speakers[{node.name, node.op}];
        if (!speaker || getWeight(&op) > getWeight(speaker))
          speaker = &op;
      }
      return WalkResult::advance();
    });
  }
  report.halfFlopShare = all > 0 ? half / all : 0;

  for (Report::Node &node : report.nodes) {
    auto found = speakers.find({node.name, node.op});
    Operation *op = found == speakers.end() ? nullptr : found->second;
    node.hasFloats = op != nullptr;
    node.precision = op ? getPrecision(op) : "fp32";
    node.basis =
        op ? op->getAttrOfType<StringAttr>(attr::basis).getValue() : "proved";
    node.reason = op ? op->getAttrOfType<StringAttr>(attr::reason).getValue()
                     : "it is folded away, or computes no floats";
  }
}

void demi::surveyWeights(ModuleOp module, Report &report) {
  for (auto variable : module.getOps<VariableOp>()) {
    Report::Weight weight{variable.getLabel().str(),
                          variable.getType().getNumElements(),
                          variable.getReason().value_or("").str()};
    if (variable.getRole() == Role::Statistic && weight.reason.empty())
      weight.reason = "a running statistic";
    if (variable.getRole() == Role::Parameter)
      report.trained.push_back(weight);
    else if (llvm::is_contained({Role::Frozen, Role::Statistic},
                                variable.getRole()))
      report.untrained.push_back(weight);
  }
}

/// The planned casts of a kernel that does nothing else.
static int64_t countStandaloneCasts(FusionOp kernel) {
  Block &body = kernel.getBody().front();
  if (!llvm::all_of(body, llvm::IsaPred<CastOp, ReshapeOp, YieldOp>))
    return 0;
  return llvm::count_if(body.getOps<CastOp>(),
                        [](CastOp op) { return op.getPlanned(); });
}

void demi::surveyLaunches(func::FuncOp entry, const Target &target,
                          Report &report) {
  for (Operation &op : entry.front()) {
    if (auto kernel = dyn_cast<FusionOp>(op)) {
      ++report.generatedKernels;
      if (!op.hasAttr(attr::repeats))
        report.casts.standalone += countStandaloneCasts(kernel);
    }
    if (!op.hasTrait<LibraryCall>())
      continue;
    ++report.libraryCalls;
    if (target.isGPU())
      continue;
    for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
      report.casts.emulated +=
          elementTypeOf(value).isF16() ||
          (elementTypeOf(value).isBF16() && !target.hasNativeBF16);
  }
}
