//===- Compile.cpp - Calls the compiler and tells what it did -------------===//

#include "tools/demi/Compile.h"

#include "runtime/cli/Inspect.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/Quantities.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"

#include <chrono>
#include <iostream>
#include <sstream>

namespace demi {

Model readModel(const Request &request) {
  if (isProgramFile(request.input))
    throw Error(escaped(request.input.string()) +
                ": this is a compiled program already, not an ONNX model");
  return Model(request.input);
}

void publishReport(const Request &request, const Report &report) {
  consoleFor(request).flush();
  for (const std::string &warning : report.warnings)
    std::cerr << "warning: " << warning << "\n";
  const std::filesystem::path &path = request.step.report;
  if (path.empty())
    return;
  std::string extension = lowerExtension(path);
  bool isHtml = extension == ".html" || extension == ".htm";
  OutputFile(path).write(isHtml ? report.toHtml() : report.toJson()).commit();
}

/// A bare "cuda" is the GPU at hand.
static std::string chooseGpuTarget(const Request &request) {
  const std::string &given = request.step.target;
  bool runs = request.command != Request::Command::Compile;
  if (!runs && given != "cuda")
    return given;
  try {
    std::string found = findGpuTarget(request.device.value_or(0));
    return given == "cuda" ? found : given;
  } catch (const Error &error) {
    if (runs)
      throw Error(escaped(request.input.string()) + ": " + error.what());
    return given;
  }
}

CompileOptions optionsFrom(const Request &request) {
  const StepFlags &flags = request.step;
  CompileOptions options;
  for (auto [given, option] : {std::pair(&flags.target, &options.target),
                               {&flags.precision, &options.precision},
                               {&flags.loss, &options.loss},
                               {&flags.optimizer, &options.optimizer}})
    if (!given->empty())
      *option = *given;
  if (options.target.starts_with("cuda"))
    options.target = chooseGpuTarget(request);
  options.fusedAttention = flags.fusedAttention;
  options.classAxis = flags.classAxis;
  options.dumpDirectory = flags.dump;
  options.policy = flags.policy;
  return options;
}

static std::string describe(const std::vector<Report::Weight> &weights) {
  int64_t values = 0;
  for (const Report::Weight &weight : weights)
    values += weight.elements;
  return formatCount(weights.size(), "tensor") + " (" +
         formatCount(values, "value") + ")";
}

static std::string summarize(const Model &model, const CompileOptions &options,
                             const Compilation &result, double seconds) {
  const format::DescriptionT &description = result.program.description;
  const Report &report = result.report;
  bool isHalf = description.precision != "fp32";
  std::ostringstream text;
  text << "Compiled " << escaped(model.path().string()) << " for "
       << options.target << " in " << formatSeconds(seconds) << "\n";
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
    printField(text, "loss")
        << escaped(description.loss)
        << (options.loss == "auto" ? " (chosen; --loss sets another)\n" : "\n");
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
  printField(text, "memory") << formatBytes(report.peakBytes) << "\n";
  return text.str();
}

CompiledModel::CompiledModel(const Request &request, const Model &model,
                             const CompileOptions &options)
    : request(request) {
  auto start = std::chrono::steady_clock::now();
  result = compile(model, options);
  std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  summary = summarize(model, options, result, elapsed.count());
}

Runtime CompiledModel::load() {
  return startRuntime(request, std::move(result.program));
}

void CompiledModel::announce() const {
  consoleFor(request) << summary;
  publishReport(request, result.report);
}

} // namespace demi
