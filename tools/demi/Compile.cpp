//===- Compile.cpp - Calls the compiler and tells what it did -------------===//

#include "tools/demi/Compile.h"

#include "runtime/cli/Inspect.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/Quantities.h"
#include "runtime/cli/Ranks.h"
#include "runtime/cli/Settings.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <sstream>

namespace demi {

static const std::filesystem::path &
checkNotProgram(const std::filesystem::path &path) {
  if (isProgramFile(path))
    throw Error(escaped(path.string()) +
                ": this is a compiled program already, not an ONNX model");
  return path;
}

Model readModel(const std::filesystem::path &path) {
  return Model(checkNotProgram(path));
}

Model readModelToCompile(const std::filesystem::path &path,
                         const Request &request) {
  if (!request.step.loss.empty() && request.ortCheckpoint.empty() &&
      request.ortOptimizer.empty()) {
    // One of ONNX Runtime's training models is nothing without its checkpoint.
    Model model = readModel(path);
    if (!std::ranges::count(model.inputs(), "lazy_reset_grad",
                            &Signature::name))
      return model;
  }
  return Model(checkNotProgram(path),
               {request.ortCheckpoint, request.ortOptimizer});
}

void writeReport(const Request &request, const Report &report) {
  const std::filesystem::path &path = request.step.report;
  if (path.empty() || !writesFiles(request))
    return;
  std::string extension = lowerExtension(path);
  bool isHtml = extension == ".html" || extension == ".htm";
  OutputFile(path).write(isHtml ? report.toHtml() : report.toJson()).commit();
}

static void printWarnings(const Request &request, const Report &report) {
  consoleFor(request).flush();
  for (const std::string &warning : report.warnings)
    std::cerr << "warning: " << warning << "\n";
}

void publishReport(const Request &request, const Report &report) {
  printWarnings(request, report);
  writeReport(request, report);
}

/// A bare "cuda" is the GPU at hand.
static std::string chooseGpuTarget(const Request &request) {
  const std::string &given = request.step.target;
  bool runs = request.command != Request::Command::Compile;
  if (!runs && given != "cuda")
    return given;
  try {
    std::string found = findGpuTarget(chooseDevice(request));
    return given == "cuda" ? found : given;
  } catch (const Error &error) {
    if (runs)
      throw Error(escaped(request.input.string()) + ": " + error.what());
    return given;
  }
}

/// `compile` cannot know how many ranks there will be.
static std::vector<int64_t> chooseShardings(const Request &request) {
  if (!request.step.shardOptimizer)
    return {};
  if (request.ranks)
    return {request.ranks->size()};
  if (request.command != Request::Command::Compile)
    return {};
  std::set<int64_t> sizes = {1, 2, 3, 4, 8};
  if (const std::vector<int64_t> &given = request.step.shardedFor;
      !given.empty()) {
    sizes = {given.begin(), given.end()};
    sizes.insert(1);
  }
  return {sizes.begin(), sizes.end()};
}

CompileOptions optionsFrom(const Request &request, const Model &model) {
  const StepFlags &flags = request.step;
  CompileOptions options;
  if (model.hasTrainingGraph())
    options.optimizer = "graph";
  for (auto [given, option] : {std::pair(&flags.target, &options.target),
                               {&flags.precision, &options.precision},
                               {&flags.loss, &options.loss},
                               {&flags.optimizer, &options.optimizer},
                               {&flags.wirePrecision, &options.wirePrecision}})
    if (!given->empty())
      *option = *given;
  if (options.target.starts_with("cuda"))
    options.target = chooseGpuTarget(request);
  options.fusedAttention = flags.fusedAttention;
  options.deterministic = flags.deterministic;
  options.classAxis = flags.classAxis;
  options.shiftLabels = flags.shiftLabels;
  options.labelSmoothing = flags.labelSmoothing.value_or(0);
  options.decayBiasesAndNorms = flags.decayBiasesAndNorms;
  options.freeze = flags.freeze;
  options.trainable = flags.trainable;
  options.trainDropout = flags.trainDropout;
  options.trainBatchNorm = flags.trainBatchNorm;
  options.collectives =
      request.ranks || request.command == Request::Command::Compile;
  options.shardedFor = chooseShardings(request);
  if (flags.bucketMiB)
    options.bucketBytes = *flags.bucketMiB << 20;
  options.memoryLimit = flags.memoryLimit.value_or(0);
  auto isOn = [&](const char *name) { return !flags.disabled.contains(name); };
  options.optimizations = {.castElimination = isOn("cast-elimination"),
                           .castFusion = isOn("cast-fusion"),
                           .kernelFusion = isOn("kernel-fusion"),
                           .recomputation = isOn("recomputation"),
                           .sparseGradients = isOn("sparse-gradients")};
  if (writesFiles(request))
    options.dumpDirectory = flags.dump;
  options.policy = flags.policy;
  options.policyText = flags.policyText;
  if (!options.policy.empty() && !options.policyText)
    options.policyText = readPolicyText(options.policy);
  return options;
}

ModelCompiler::ModelCompiler(const Request &request, const Model &model)
    : request(request), model(model),
      cache(request.useCache && request.step.dump.empty() &&
                    request.command != Request::Command::Compile
                ? Cache::open(model)
                : std::nullopt) {}

ModelCompiler::Outcome
ModelCompiler::compile(const CompileOptions &options) const {
  std::optional<Compilation> result;
  if (cache)
    result = cache->find(options);
  bool wasCached = result.has_value();
  if (!wasCached)
    result = demi::compile(model, options);
  if (!wasCached && cache)
    cache->keep(options, *result);

  format::DescriptionT &description = result->program.description;
  StepFlags settings = request.step;
  settings.target = options.target;
  settings.precision = description.precision;
  settings.policy = options.policy.filename();
  settings.policyText = options.policyText;
  description.settings = formatSettings(settings);
  return {std::move(*result), wasCached};
}

static std::string describe(const std::vector<Report::Weight> &weights) {
  int64_t values = 0;
  for (const Report::Weight &weight : weights)
    values += weight.elements;
  return formatCount(weights.size(), "tensor") + " (" +
         formatCount(values, "value") + ")";
}

static std::string summarize(const Model &model, const CompileOptions &options,
                             const ModelCompiler::Outcome &outcome,
                             double seconds) {
  const Compilation &result = outcome.result;
  const format::DescriptionT &description = result.program.description;
  const Report &report = result.report;
  bool isHalf = description.precision != "fp32";
  std::ostringstream text;
  text << "Compiled " << escaped(model.path().string()) << " for "
       << options.target << " in " << formatSeconds(seconds)
       << (outcome.wasCached ? ", from the cache\n" : "\n");
  if (options.target == "cuda")
    printField(text, "GPU") << "none was found, so the program is for "
                            << description.features.front()
                            << " or later (--target cuda:sm_NN sets another)\n";

  printField(text, "precision") << description.precision;
  if (isHalf)
    text << ", for " << formatFixed(100 * report.halfFlopShare, 1)
         << "% of the FLOPs in products";
  text << "\n";
  if (description.loss != "none") {
    printField(text, "loss") << escaped(description.loss);
    if (model.hasTrainingGraph())
      text << " (the training graph's)";
    else if (options.loss == "auto")
      text << " (chosen; --loss sets another)";
    text << "\n";
    printField(text, "optimizer") << description.optimizer << "\n";
    printField(text, "weights") << describe(report.trained) << " trained";
    if (!report.untrained.empty())
      text << ", " << describe(report.untrained) << " not";
    text << "\n";
  }
  if (const Report::Casts &casts = report.casts; isHalf) {
    printField(text, "casts")
        << casts.naive << " placed: " << casts.eliminated << " eliminated, "
        << casts.fused << " fused, " << casts.standalone << " standalone";
    if (casts.emulated > 0)
      text << "; " << casts.emulated << " more emulate "
           << description.precision << " in library calls";
    text << "\n";
  }
  printField(text, "kernels") << report.generatedKernels << " generated, "
                              << report.libraryCalls << " library\n";
  printField(text, "memory") << formatBytes(report.peakBytes);
  if (const Report::Recomputation &again = report.recomputation;
      again.launches > 0)
    text << "; backward computes "
         << formatCount(std::ssize(again.nodes), "node") << " again, in "
         << formatFixed(100 * again.extraFlopShare, 1) << "% more FLOPs";
  text << "\n";
  return text.str();
}

CompiledModel::CompiledModel(const ModelCompiler &compiler,
                             const CompileOptions &options)
    : request(compiler.request) {
  auto start = std::chrono::steady_clock::now();
  ModelCompiler::Outcome outcome = compiler.compile(options);
  std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  summary = summarize(compiler.model, options, outcome, elapsed.count());
  result = std::move(outcome.result);
}

Runtime CompiledModel::load() {
  return startRuntime(request, std::move(result.program));
}

void CompiledModel::printSummary() const {
  consoleFor(request) << summary;
  printWarnings(request, result.report);
}

void CompiledModel::announce() const {
  printSummary();
  writeReport(request, result.report);
}

} // namespace demi
