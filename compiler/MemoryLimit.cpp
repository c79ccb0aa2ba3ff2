//===- MemoryLimit.cpp - Meeting --memory-limit ---------------------------===//

#include "compiler/MemoryLimit.h"

#include "compiler/Target.h"
#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Precision/DemiKinds.h"
#include "passes/Recompute/Costs.h"
#include "passes/Recompute/Passes.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

void MemoryLimit::addPasses(OpPassManager &passes) const {
  if (!options.optimizations.recomputation)
    return;
  bool gpu = Target::parse(options.target).isGPU();
  uint64_t room = std::max(options.memoryLimit, stateBytes) - stateBytes;
  passes.addPass(
      createLimitScratch({.gpu = gpu, .bytes = static_cast<int64_t>(room)}));
  passes.addPass(createPlanMemory({gpu}));
}

/// As the flag takes it, and rounded up so that it is enough.
static std::string formatLimit(uint64_t bytes) {
  bool isLarge = bytes >= 10 << 20;
  uint64_t tenths = llvm::divideCeil(bytes * 10, isLarge ? 1 << 20 : 1 << 10);
  return llvm::formatv("{0}.{1}{2}", tenths / 10, tenths % 10,
                       isLarge ? "MiB" : "KiB");
}

LogicalResult MemoryLimit::check(ModuleOp module) const {
  uint64_t peak =
      stateBytes +
      module->getAttrOfType<IntegerAttr>(attr::scratchBytes).getInt();
  if (peak <= options.memoryLimit)
    return success();
  // A run that has to widen nodes is under way, and had better go on.
  if (!options.widened.empty()) {
    emitWarning(module.getLoc())
        << "needs " << formatLimit(peak)
        << " with its widened nodes, which is more than --memory-limit";
    return success();
  }

  InFlightDiagnostic error = emitError(module.getLoc());
  error << "does not fit in --memory-limit: the least that it can take is "
        << formatLimit(peak) << ", of which " << formatLimit(stateBytes)
        << " is weights and other state";
  if (getEntries(module, {"train", "accumulate"}).empty()) {
    error.attachNote() << "raise the limit, or use a smaller batch";
    return error;
  }
  if (!options.optimizations.recomputation)
    error.attachNote() << "leave --disable recomputation out";
  error.attachNote()
      << (stateBytes < options.memoryLimit
              ? "raise the limit, or use a smaller --batch and make up for it "
                "with --accumulate"
              : "raise the limit, or --freeze some weights; a smaller batch "
                "with --accumulate would not be enough");
  if (options.shardedFor.empty())
    error.attachNote()
        << "on several ranks, --shard-optimizer divides most of the state";
  return error;
}

Report::Recomputation demi::surveyRecomputation(func::FuncOp entry) {
  Report::Recomputation found;
  if (auto nodes = entry->getAttrOfType<ArrayAttr>(attr::recomputed))
    for (StringRef node : nodes.getAsValueRange<StringAttr>())
      found.nodes.push_back(node.str());
  double extra = 0, others = 0;
  for (Operation &op : entry.front()) {
    bool repeats = op.hasAttr(attr::repeats);
    found.launches += repeats;
    if (getDemiKind(&op) == OpKind::Product)
      (repeats ? extra : others) += countMultiplications(&op);
  }
  found.extraFlopShare = others > 0 ? extra / others : 0;
  return found;
}
