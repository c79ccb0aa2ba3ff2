//===- Report.cpp - The report, as JSON and as a page ---------------------===//

#include "compiler/Compiler.h"
#include "compiler/page/Page.h"
#include "runtime/format/RunRecord.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/JSON.h"

#include <array>
#include <charconv>
#include <cmath>

using namespace demi;
using llvm::StringRef;

static constexpr int reportVersion = 1;

/// A model's names are any bytes, and JSON's strings are UTF-8.
static std::string toText(const std::string &name) {
  return llvm::json::isUTF8(name) ? name : llvm::json::fixUTF8(name);
}

/// Marks the steps in [begin, end) at which `field` is least, greatest, and
/// first not finite.
static void markExtremes(const std::vector<RunRecord::Step> &steps,
                         size_t begin, size_t end,
                         float RunRecord::Step::*field,
                         llvm::BitVector &marks) {
  std::optional<size_t> least, greatest, notFinite;
  for (size_t i = begin; i < end; ++i) {
    float value = steps[i].*field;
    if (!std::isfinite(value)) {
      notFinite = notFinite.value_or(i);
      continue;
    }
    if (!least || value < steps[*least].*field)
      least = i;
    if (!greatest || value > steps[*greatest].*field)
      greatest = i;
  }
  for (std::optional<size_t> index : {least, greatest, notFinite})
    if (index)
      marks.set(*index);
}

/// The steps that a report lists. Of a long run, those are its ends, its events
/// and the extremes of each stretch, so that a chart of them has every spike.
static std::vector<RunRecord::Step> thinSteps(const RunRecord &run) {
  using Step = RunRecord::Step;
  constexpr size_t longestWhole = 5000, stretches = 1000;
  size_t count = run.steps.size();
  if (count <= longestWhole)
    return run.steps;

  llvm::BitVector marks(count);
  marks.set(0).set(count - 1);
  for (size_t i = 0; i < stretches; ++i)
    for (auto field : {&Step::loss, &Step::lossScale, &Step::gradientNorm})
      markExtremes(run.steps, i * count / stretches,
                   (i + 1) * count / stretches, field, marks);
  llvm::DenseSet<int64_t> eventful;
  for (const RunRecord::Event &event : run.events)
    eventful.insert(event.step);
  std::vector<Step> kept;
  for (auto [i, step] : llvm::enumerate(run.steps))
    if (marks[i] || eventful.contains(step.step))
      kept.push_back(step);
  return kept;
}

namespace {
class JsonWriter {
public:
  JsonWriter(llvm::raw_ostream &stream, unsigned indent)
      : json(stream, indent) {}
  void write(const Report &report) {
    json.object([&] { describe(report); });
  }

private:
  void text(StringRef key, const std::string &value) {
    json.attribute(key, toText(value));
  }
  /// JSON has no inf or NaN.
  void number(StringRef key, double value) {
    json.attribute(key,
                   std::isfinite(value) ? llvm::json::Value(value) : nullptr);
  }
  /// With the fewest digits that tell it from other floats, as in the log.
  void shortNumber(StringRef key, float value) {
    if (!std::isfinite(value))
      return number(key, value);
    std::array<char, 32> digits = {};
    char *first = digits.data();
    char *last = std::to_chars(first, first + digits.size(), value).ptr;
    json.attributeBegin(key);
    json.rawValue(StringRef(first, last - first));
    json.attributeEnd();
  }
  void texts(StringRef key, const std::vector<std::string> &values) {
    json.attributeArray(key, [&] {
      for (const std::string &value : values)
        json.value(toText(value));
    });
  }
  template <typename Item>
  void list(StringRef key, const std::vector<Item> &items) {
    json.attributeArray(key, [&] {
      for (const Item &item : items)
        json.object([&] { describe(item); });
    });
  }

  void describe(const Report &report);
  void describe(const Report::Casts &casts);
  void describe(const Report::Calibration &calibration);
  void describe(const Report::Calibration::Output &output);
  void describe(const Report::Weight &weight);
  void describe(const Report::Node &node);
  void describe(const RunRecord &run);
  void describe(const RunRecord::Step &step);
  void describe(const RunRecord::Event &event);
  void describe(const LayerRange &layer);

  llvm::json::OStream json;
};
} // namespace

void JsonWriter::describe(const Report &report) {
  json.attribute("version", reportVersion);
  text("model", report.model);
  text("precision", report.precision);
  number("half_flop_share", report.halfFlopShare);
  json.attributeObject("casts", [&] { describe(report.casts); });
  if (report.isCompiled) {
    json.attributeObject("kernels", [&] {
      json.attribute("generated", report.generatedKernels);
      json.attribute("library", report.libraryCalls);
    });
    json.attribute("peak_bytes", report.peakBytes);
    json.attributeObject("recomputation", [&] {
      json.attribute("launches", report.recomputation.launches);
      number("extra_flop_share", report.recomputation.extraFlopShare);
      texts("nodes", report.recomputation.nodes);
    });
    list("trained", report.trained);
    list("untrained", report.untrained);
  } else {
    json.attributeObject("weight_bytes", [&] {
      json.attribute("before", report.weightBytesBefore);
      json.attribute("after", report.weightBytesAfter);
    });
  }
  if (report.calibration)
    json.attributeObject("calibration", [&] { describe(*report.calibration); });
  if (report.run)
    json.attributeObject("run", [&] { describe(*report.run); });
  texts("warnings", report.warnings);
  texts("notes", report.notes);
  list("nodes", report.nodes);
}

void JsonWriter::describe(const Report::Casts &casts) {
  json.attribute("naive", casts.naive);
  json.attribute("eliminated", casts.eliminated);
  json.attribute("fused", casts.fused);
  json.attribute("standalone", casts.standalone);
  json.attribute("emulated", casts.emulated);
}

void JsonWriter::describe(const Report::Calibration &calibration) {
  number("tolerance", calibration.tolerance);
  json.attribute("runs", calibration.runs);
  json.attribute("widened", calibration.widened);
  list("outputs", calibration.outputs);
}

void JsonWriter::describe(const Report::Calibration::Output &output) {
  text("name", output.name);
  number("first_error", output.firstError);
  number("error", output.error);
}

void JsonWriter::describe(const Report::Weight &weight) {
  text("name", weight.name);
  json.attribute("elements", weight.elements);
  if (!weight.reason.empty())
    text("reason", weight.reason);
}

void JsonWriter::describe(const Report::Node &node) {
  text("name", node.name);
  text("op", node.op);
  text("precision", node.precision);
  text("basis", node.basis);
  text("reason", node.reason);
  text("module", node.module);
  json.attribute("floats", node.hasFloats);
  json.attribute("inputs", llvm::json::Array(node.inputs));
  if (node.largest)
    number("largest", *node.largest);
  if (node.smallest)
    number("smallest", *node.smallest);
}

void JsonWriter::describe(const RunRecord &run) {
  json.attribute("step_count", run.steps.size());
  texts("widened", run.widened);
  text("policy", run.policy);
  texts("warnings", run.warnings);
  list("events", run.events);
  list("layers", run.layers);
  list("steps", thinSteps(run));
}

void JsonWriter::describe(const RunRecord::Step &step) {
  json.attribute("step", step.step);
  shortNumber("loss", step.loss);
  shortNumber("lr", step.learningRate);
  number("loss_scale", step.lossScale);
  shortNumber("grad_norm", step.gradientNorm);
}

void JsonWriter::describe(const RunRecord::Event &event) {
  json.attribute("step", event.step);
  text("cause", event.cause);
  if (event.node.empty())
    json.attribute("node", nullptr);
  else
    text("node", event.node);
  text("action", event.action);
}

void JsonWriter::describe(const LayerRange &layer) {
  auto range = [&](StringRef key, Magnitudes magnitudes, bool isHalf) {
    json.attributeObject(key, [&] {
      number("smallest", magnitudes.smallest);
      number("largest", magnitudes.largest);
      json.attribute("half", isHalf);
    });
  };
  text("node", layer.node);
  range("values", layer.values, layer.hasHalfValues);
  range("gradients", layer.gradients, layer.hasHalfGradients);
}

static std::string writeJson(const Report &report, unsigned indent) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  JsonWriter(stream, indent).write(report);
  return text;
}

std::string Report::toJson() const {
  return writeJson(*this, /*indent=*/2) + "\n";
}

std::string Report::toHtml() const {
  return fillPage(writeJson(*this, /*indent=*/0));
}
