//===- Compile.cpp - The pipeline -----------------------------------------===//

#include "compiler/Backend.h"
#include "compiler/Compiler.h"
#include "compiler/Describe.h"
#include "compiler/Diagnostics.h"
#include "compiler/MemoryLimit.h"
#include "compiler/Policy.h"
#include "compiler/Preflight.h"
#include "compiler/Survey.h"
#include "compiler/onnx/Import.h"
#include "compiler/onnx/Outline.h"
#include "passes/Autodiff/GivenBackward.h"
#include "passes/Distribute/Passes.h"
#include "passes/Entry.h"
#include "passes/Library/Passes.h"
#include "passes/Lower/Passes.h"
#include "passes/Passes.h"
#include "passes/Step/MaskInputs.h"
#include "passes/Tables/Passes.h"
#include "runtime/format/Accumulators.h"
#include "runtime/format/Sharding.h"
#include "runtime/format/Text.h"

using namespace mlir;
using namespace demi;
using func::FuncOp;

namespace {
class Pipeline {
public:
  Pipeline(const Model &model, const CompileOptions &options);
  Compilation run();
  void preflight() { prepareTraining(); }

private:
  void runPasses(function_ref<void(OpPassManager &)> add);
  /// The entry that the report describes.
  FuncOp getFirstEntry() { return *module->getOps<FuncOp>().begin(); }
  bool wants(format::EntryKind kind) const {
    return llvm::any_of(options.variants, [&](const Variant &variant) {
      return llvm::is_contained(variant.entries, kind);
    });
  }
  bool trains() const {
    return wants(format::EntryKind::Train) ||
           wants(format::EntryKind::Accumulate);
  }
  bool isSharded() const { return trains() && !options.shardedFor.empty(); }
  bool hasCollectives() const { return options.collectives || isSharded(); }

  void prepareTraining();
  void lower();
  void fitLibraryCalls();
  void buildBackward();
  void planPrecision();
  void addTablePasses(OpPassManager &passes);
  void addUpdatePasses(OpPassManager &passes);
  uint64_t countStateBytes(const format::DescriptionT &description) const;
  void meetMemoryLimit();

  const CompileOptions &options;
  Target target;
  std::string precision;
  /// Whether the file has a training graph of its own.
  bool bringsTraining;
  MLIRContext context;
  Diagnostics diagnostics;
  StageDump dump;
  OwningOpRef<ModuleOp> module;
  Policy policy;
  Report report;
};
} // namespace

Pipeline::Pipeline(const Model &model, const CompileOptions &options)
    : options(options), target(Target::parse(options.target)),
      precision(options.precision), bringsTraining(model.hasTrainingGraph()),
      diagnostics(context, model.path().string()), dump(options.dumpDirectory),
      policy(Policy::read(options.policy, options.policyText)) {
  if (precision == "auto")
    precision = target.isGPU()         ? "fp16"
                : target.hasNativeBF16 ? "bf16"
                                       : "fp32";
  if (!llvm::is_contained({"fp32", "fp16", "bf16"}, precision))
    throw Error("unknown precision " + quoted(precision));
  if (precision == "bf16" && target.isGPU() && !target.hasNativeBF16)
    throw Error("bf16 needs a GPU of sm_80 or later, and the target is " +
                target.features.front() +
                "\nnote: use --precision fp16, or --target cuda:sm_80");
  if (options.variants.empty() || options.variants.front().entries.empty())
    throw Error("there is no entry to compile");
  if (bringsTraining && options.loss != "auto" && options.loss != "none")
    throw Error(escaped(model.path().string()) +
                ": the training graph has a loss of its own\nnote: leave "
                "--loss out");
  if (!llvm::is_contained({"fp32", "bf16"}, options.wirePrecision))
    throw Error("unknown wire precision " + quoted(options.wirePrecision));
  if (isSharded() && options.optimizer == "graph")
    throw Error(escaped(model.path().string()) +
                ": the training graph's own optimizer cannot be sharded\nnote: "
                "leave --shard-optimizer out, or choose one of demi's with "
                "--optimizer");
  loadDialects(context);
  module = importModel(model, context);
  diagnostics.check(success(static_cast<bool>(module)));
  dump.write("import", *module);
  report.model = model.path().filename().string();
  report.precision = precision;
  report.isCompiled = true;
  report.nodes = outlineNodes(model, *module, precision);
  for (Report::Node &node : report.nodes) {
    node.basis = "policy";
    node.reason = "the precision is fp32";
  }
  policy.apply(model, *module);
  policy.widen(*module, options.widened);
}

void Pipeline::runPasses(function_ref<void(OpPassManager &)> add) {
  PassManager passes(&context);
  add(passes);
  diagnostics.check(dump.run(passes, *module));
}

void Pipeline::prepareTraining() {
  SelectWeightsOptions weights;
  llvm::append_range(weights.freeze, options.freeze);
  llvm::append_range(weights.trainable, options.trainable);
  // Not through `runPasses`, since they seldom change enough for a dump.
  PassManager passes(&context);
  passes.addPass(createSelectWeights(weights));
  passes.addPass(createSwitchToTraining(
      {.dropout = options.trainDropout, .batchNorm = options.trainBatchNorm}));
  if (!bringsTraining)
    passes.addPass(createWarnOfTraps());
  diagnostics.check(passes.run(*module));
}

void Pipeline::lower() {
  auto shapes =
      llvm::map_to_vector(options.variants, [](const Variant &variant) {
        return variant.inputShapes;
      });
  runPasses([&](OpPassManager &passes) { addLoweringPasses(passes, shapes); });
  Builder b(&context);
  for (auto [forward, variant] :
       llvm::zip_equal(module->getOps<FuncOp>(), options.variants)) {
    llvm::SmallSetVector<Attribute, 4> kinds;
    for (format::EntryKind kind : variant.entries) {
      // These differ only from the optimizer on.
      if (kind == format::EntryKind::Accumulate)
        kind = format::EntryKind::Train;
      kinds.insert(
          b.getStringAttr(StringRef(format::EnumNameEntryKind(kind)).lower()));
    }
    forward->setAttr(ir::attr::entries, b.getArrayAttr(kinds.getArrayRef()));
  }
}

/// Before autodiff, so that backward follows.
void Pipeline::fitLibraryCalls() {
  bool isCPU = !target.isGPU(), isHalf = precision != "fp32";
  bool canFuseAttention =
      isCPU ? !options.isolateOps : isHalf && target.architecture >= 80;
  if (isHalf)
    policy.applyToLowered(*module);
  runPasses([&](OpPassManager &passes) {
    if (options.fusedAttention && canFuseAttention) {
      passes.addPass(createRecognizeAttention({precision, isCPU}));
      passes.addPass(createMergeProjections({precision, isCPU}));
    }
    if (isHalf && !isCPU)
      passes.addPass(createPadProducts({.precision = precision}));
  });
}

void Pipeline::buildBackward() {
  AttachLossOptions loss;
  loss.loss = options.loss;
  loss.shiftLabels = options.shiftLabels;
  loss.labelSmoothing = options.labelSmoothing;
  if (options.classAxis)
    loss.classAxis = {*options.classAxis};
  if (options.labels) {
    loss.labelType = options.labels->isFloat ? "float" : "integer";
    llvm::append_range(loss.labelShape, options.labels->shape);
  }
  runPasses([&](OpPassManager &passes) {
    passes.addPass(createSplitEntries());
    if (options.trainDropout || options.trainBatchNorm)
      passes.addNestedPass<FuncOp>(createRestoreInference());
    passes.addPass(createAttachLoss(loss));
    if (target.isGPU())
      passes.addNestedPass<FuncOp>(createCancelTransposes());
    passes.addNestedPass<FuncOp>(createSimplify());
  });
  for (FuncOp entry : getEntries(*module, {"train", "evaluate"}))
    markMaskInputs(entry);
  // A given backward pass would not follow, and reads attention's insides.
  if (!hasGivenBackward(getFirstEntry(), ir::VariableTable(*module)))
    fitLibraryCalls();
  runPasses([&](OpPassManager &passes) {
    passes.addNestedPass<FuncOp>(createCheckIndices());
    passes.addPass(createAutodiff());
  });
}

void Pipeline::planPrecision() {
  policy.applyToLowered(*module);
  runPasses([&](OpPassManager &passes) {
    passes.addPass(createPlanPrecision({precision}));
  });
  surveyPrecision(getFirstEntry(), report);
  report.casts.naive = countPlannedCasts(getFirstEntry());
  if (options.optimizations.castElimination)
    runPasses([&](OpPassManager &passes) {
      passes.addNestedPass<FuncOp>(createEliminateCasts());
    });
  report.casts.eliminated =
      report.casts.naive - countPlannedCasts(getFirstEntry());
}

/// After the plan, which judges each table's node by itself.
void Pipeline::addTablePasses(OpPassManager &passes) {
  // A diagnosis needs a launch for each node.
  if (options.isolateOps)
    return;
  bool gpu = target.isGPU();
  if (options.optimizations.kernelFusion)
    passes.addNestedPass<FuncOp>(createGroupLookups({gpu}));
  // Without atomics, each thread of a scatter looks through all its indices.
  if (options.optimizations.sparseGradients)
    passes.addNestedPass<FuncOp>(createCompactGradients(
        {.gpu = gpu, .apart = gpu && options.deterministic}));
}

void Pipeline::addUpdatePasses(OpPassManager &passes) {
  bool dynamicScale = precision == "fp16";
  passes.addPass(createAttachOptimizer(
      {.optimizer = options.optimizer,
       .dynamicScale = dynamicScale,
       .decayBiasesAndNorms = options.decayBiasesAndNorms,
       .wholeSteps = wants(format::EntryKind::Train) && !isSharded(),
       .accumulate = wants(format::EntryKind::Accumulate) || isSharded()}));
  if (options.optimizations.castFusion)
    passes.addPass(createFuseCasts());
  if (!hasCollectives())
    return;
  auto ranks = llvm::to_vector(options.shardedFor);
  llvm::sort(ranks);
  ranks.erase(llvm::unique(ranks), ranks.end());
  passes.addPass(createBucketGradients(
      {.bucketBytes = options.bucketBytes,
       .wire = options.wirePrecision,
       .gpu = target.isGPU(),
       .ranks = ranks,
       .decayBiasesAndNorms = options.decayBiasesAndNorms}));
  if (isSharded())
    passes.addPass(createShardOptimizer(
        {.optimizer = options.optimizer,
         .dynamicScale = dynamicScale,
         .ranks = ranks,
         .decayBiasesAndNorms = options.decayBiasesAndNorms}));
}

/// Of a sharded program, on each of the most ranks that it is for.
uint64_t
Pipeline::countStateBytes(const format::DescriptionT &description) const {
  if (isSharded())
    return stateBytesOfRank(description, shardedFor(description).back());
  return wants(format::EntryKind::Train) ? stateBytesInUse(description)
                                         : description.state_bytes;
}

void Pipeline::meetMemoryLimit() {
  MemoryLimit limit(options,
                    countStateBytes(describeProgram(*module).description));
  runPasses([&](OpPassManager &passes) { limit.addPasses(passes); });
  diagnostics.check(limit.check(*module));
}

Compilation Pipeline::run() {
  if (trains())
    prepareTraining();
  lower();
  buildBackward();
  if (precision != "fp32")
    planPrecision();
  runPasses([&](OpPassManager &passes) {
    if (target.isGPU() || !options.isolateOps)
      passes.addNestedPass<FuncOp>(createFuseBiases());
    addTablePasses(passes);
    addUpdatePasses(passes);
    addBackendPasses(passes, options.target, options.optimizations,
                     options.isolateOps);
  });
  if (options.memoryLimit != 0 && !options.isolateOps)
    meetMemoryLimit();
  if (hasCollectives())
    runPasses([](OpPassManager &passes) {
      passes.addPass(createPlaceCollectives());
    });
  surveyWeights(*module, report);
  surveyLaunches(getFirstEntry(), target, report);
  report.recomputation = surveyRecomputation(getFirstEntry());
  Report::Casts &casts = report.casts;
  casts.fused = casts.naive - casts.eliminated - casts.standalone;

  Program program =
      emitProgram(*module, options.target, dump, options.deterministic);
  format::DescriptionT &description = program.description;
  description.precision = precision;
  if (auto loss = module.get()->getAttrOfType<StringAttr>(ir::attr::loss))
    description.loss = loss.str();
  if (!getEntries(*module, {"train", "update"}).empty())
    description.optimizer = options.optimizer;
  report.peakBytes = countStateBytes(description) + description.scratch_bytes;
  report.warnings = diagnostics.getWarnings();
  return {std::move(program), std::move(report)};
}

void demi::preflight(const Model &model, CompileOptions options) {
  options.variants = {{{}, {format::EntryKind::Train}}};
  options.dumpDirectory.clear();
  Pipeline(model, options).preflight();
}

Compilation demi::compile(const Model &model, const CompileOptions &options) {
  Compilation result = Pipeline(model, options).run();
  result.program.description.fingerprint = model.fingerprint();
  return result;
}
