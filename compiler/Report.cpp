//===- Report.cpp - The report, as JSON and as a page ---------------------===//

#include "compiler/Compiler.h"
#include "compiler/page/Page.h"

#include "llvm/Support/JSON.h"

#include <cmath>

using namespace demi;
using llvm::StringRef;

static constexpr int reportVersion = 1;

/// A model's names are any bytes, and JSON's strings are UTF-8.
static std::string toText(const std::string &name) {
  return llvm::json::isUTF8(name) ? name : llvm::json::fixUTF8(name);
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
