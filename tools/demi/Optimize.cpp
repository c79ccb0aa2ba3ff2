//===- Optimize.cpp - The optimize command --------------------------------===//

#include "tools/demi/Optimize.h"

#include "runtime/cli/Inspect.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/Quantities.h"
#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Shapes.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <sstream>

namespace demi {

/// A summary names only so many reasons and outputs; the report has them all.
static constexpr size_t mostListed = 4;

/// An array for each input, of that input's type.
static std::vector<Array> readSamples(const Model &model, DataFile &data) {
  std::vector<const Array *> given = data.require(inputNames(model));
  std::vector<Array> arrays;
  for (const Signature &input : model.inputs()) {
    const Array &array = *given[arrays.size()];
    const ScalarInfo *type = findScalar(&ScalarInfo::numpyName, input.type);
    if (!type)
      array.origin.refuse("cannot feed an input whose type is " +
                          escaped(input.type) +
                          "\nnote: leave out --calibrate");
    checkValues(array, type->type);
    arrays.push_back(packedAs(type->type, array));
  }
  return arrays;
}

static std::string formatShare(double share) {
  if (!std::isfinite(share))
    return "not finite";
  std::ostringstream text;
  text.precision(3);
  text << 100 * share << "%";
  return text.str();
}

static void printMore(std::ostream &text, size_t count,
                      const std::string &noun) {
  if (count > mostListed)
    printField(text, "") << "and " << formatCount(count - mostListed, noun)
                         << "; see --report\n";
}

/// Why nodes stay in FP32, from the commonest reason down.
static void printReasons(std::ostream &text, const Report &report) {
  std::map<std::string_view, int64_t> counts;
  for (const Report::Node &node : report.nodes)
    if (node.hasFloats && node.precision == "fp32")
      ++counts[node.reason];
  std::vector<std::pair<std::string_view, int64_t>> reasons(counts.begin(),
                                                            counts.end());
  std::ranges::stable_sort(reasons, std::greater(),
                           [](const auto &entry) { return entry.second; });
  for (size_t i = 0; i < std::min(reasons.size(), mostListed); ++i)
    printField(text, i == 0 ? "in fp32" : "")
        << formatCount(reasons[i].second, "node") << ": "
        << escaped(reasons[i].first) << "\n";
  printMore(text, reasons.size(), "more reason");
}

static void printCalibration(std::ostream &text,
                             Report::Calibration calibration) {
  printField(text, "calibration")
      << formatCount(calibration.runs, "plan") << " measured, "
      << formatCount(calibration.widened, "node")
      << " widened, for a tolerance of " << formatShare(calibration.tolerance)
      << "\n";
  auto &outputs = calibration.outputs;
  std::ranges::stable_sort(outputs, std::greater(),
                           &Report::Calibration::Output::error);
  for (size_t i = 0; i < std::min(outputs.size(), mostListed); ++i) {
    printField(text, i == 0 ? "error" : "")
        << formatShare(outputs[i].error) << " on " << quoted(outputs[i].name);
    if (outputs[i].firstError != outputs[i].error)
      text << " (" << formatShare(outputs[i].firstError) << " before widening)";
    text << "\n";
  }
  printMore(text, outputs.size(), "more output");
}

static void summarize(std::ostream &text, const Model &model,
                      const Report &report, double seconds) {
  std::string path = escaped(model.path().string());
  int64_t converted = std::ranges::count(report.nodes, report.precision,
                                         &Report::Node::precision);
  if (report.casts.naive == 0) {
    text << "Read " << path
         << ": nothing to convert, so the output is a copy\n";
  } else {
    text << "Converted " << path << " to " << report.precision << " in "
         << formatSeconds(seconds) << "\n";
    printField(text, "nodes")
        << converted << " of "
        << std::ranges::count_if(report.nodes, &Report::Node::hasFloats)
        << " in " << report.precision;
    if (report.halfFlopShare > 0)
      text << ", with " << formatFixed(100 * report.halfFlopShare, 1)
           << "% of the FLOPs in products";
    text << "\n";
    printField(text, "casts") << report.casts.standalone << " added\n";
    printField(text, "weights")
        << formatBytes(report.weightBytesAfter) << ", from "
        << formatBytes(report.weightBytesBefore) << "\n";
  }
  printReasons(text, report);
  if (report.calibration)
    printCalibration(text, *report.calibration);
  else if (report.casts.naive > 0)
    printField(text, "calibration")
        << "none: activations were assumed to fit " << report.precision
        << "; --calibrate DATA checks that\n";
  for (const std::string &note : report.notes)
    printField(text, "note") << note << "\n";
}

Report optimizeModel(const Request &request) {
  Model model = readModel(request.input);
  if (!request.data.empty() && model.inputs().empty())
    throw Error(
        escaped(model.path().string()) +
        ": the model has no inputs to feed\nnote: leave out --calibrate");
  std::optional<DataFile> data;
  std::vector<std::filesystem::path> inputs = model.files();
  if (!request.data.empty())
    std::ranges::copy(data.emplace(request.data).files(),
                      std::back_inserter(inputs));
  checkOutputs(request, inputs);

  OptimizeOptions options;
  if (!request.step.precision.empty())
    options.precision = request.step.precision;
  options.tolerance = request.tolerance.value_or(options.tolerance);
  options.dumpDirectory = request.step.dump;
  options.policy = request.step.policy;
  options.calibrationName = request.data.string();
  std::vector<Array> arrays =
      data ? readSamples(model, *data) : std::vector<Array>();
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Signature &input = model.inputs()[i];
    options.calibration[input.name] = {input.type, arrays[i].shape,
                                       arrays[i].bytes};
  }

  auto start = std::chrono::steady_clock::now();
  Report report = optimize(model, options, request.output);
  std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  summarize(consoleFor(request), model, report, elapsed.count());
  if (data)
    noteUnusedArrays(*data, inputNames(model));
  publishReport(request, report);
  announceOutput(request);
  return report;
}

} // namespace demi
