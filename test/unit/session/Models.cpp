//===- Models.cpp - Small models, compiled as a session asks --------------===//

#include "test/unit/session/Models.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Roles.h"
#include "runtime/format/Text.h"

#ifdef DEMI_TESTS_CUDA
#include "test/standin/Probe.h"
#include "test/standin/Setting.h"
#endif

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <onnx/defs/parser.h>

namespace demi::test {

using format::EntryKind;

#ifdef DEMI_TESTS_CUDA
std::vector<std::string> allTargets() { return {"cpu", "cuda"}; }

std::filesystem::path useStandIns() {
  static standin::KernelFolder kernels;
  return kernels.path;
}

void checkStandIns() { CHECK(standin::takeViolations() == ""); }
#else
std::vector<std::string> allTargets() { return {"cpu"}; }
std::filesystem::path useStandIns() { return {}; }
void checkStandIns() {}
#endif

Values valuesOf(const std::vector<Array> &arrays) {
  Values values;
  for (const Array &array : arrays) {
    Array wide = packedAs(ScalarType::F64, array);
    auto *first = reinterpret_cast<const double *>(wide.bytes.data());
    values[array.origin.name].assign(first, first + elementCount(array.shape));
  }
  return values;
}

/// Multiples of 1/16 from -1/2 to 1/2.
static std::vector<double> drawWeights(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double &value : values)
    value = static_cast<double>(random() % 17) / 16 - 0.5;
  return values;
}

static std::string spell(const std::vector<double> &values) {
  std::string text;
  for (double value : values)
    text += (text.empty() ? "{" : ", ") + std::to_string(value);
  return text + "}";
}

Linear linearWeights() { return {drawWeights(12, 1), drawWeights(3, 2)}; }

std::string linearGraph() {
  return "linear (float[batch, 4] x) => (float[batch, 3] logits) <"
         "float[4, 3] w = " +
         spell(linearWeights().w) +
         ", float[3] b = " + spell(linearWeights().b) +
         "> { logits = Gemm(x, w, b) }";
}

Batch linearBatch(const Rows &rows) {
  return {arrayOf("x", ScalarType::F32, {rows.count, 4}, rows.x),
          arrayOf("labels", ScalarType::I64, {rows.count}, rows.labels)};
}

std::string taggerGraph() {
  return "tagger (float[length, 1] mask, int64[batch, length] ids, float gain) "
         "=> (float[batch, length, 8] logits) <"
         "float[11, 8] table = " +
         spell(drawWeights(88, 1)) +
         ", float[8, 8] w1 = " + spell(drawWeights(64, 2)) +
         ", float[8, 8] w2 = " + spell(drawWeights(64, 3)) + R"(> {
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    last = Constant<value = int64[1] {1}>()
    ratio = Constant<value = float {0.25}>()
    training = Constant<value = bool {1}>()
    shifted = Add(ids, one)
    words = Gather(table, shifted)
    sizes = Shape(ids)
    length = Gather(sizes, one)
    places = Range(zero, length, one)
    backwards = Sub(length, places)
    column = Unsqueeze(backwards, last)
    positions = Cast<to = 1>(column)
    placed = Div(words, positions)
    masked = Mul(placed, mask)
    hidden = MatMul(masked, w1)
    scaled = Mul(hidden, gain)
    active = Tanh(scaled)
    dropped = Dropout(active, ratio, training)
    logits = MatMul(dropped, w2)
  })";
}

Batch taggerBatch(int64_t size, int64_t length, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int64_t> ids, labels;
  for (int64_t i = 0; i < size * length; ++i) {
    ids.push_back(random() % 10);
    labels.push_back(random() % 8);
  }
  return {arrayOf("ids", ScalarType::I64, {size, length}, ids),
          arrayOf("labels", ScalarType::I64, {size, length}, labels),
          arrayOf("gain", ScalarType::F64, {}, std::vector{2.0}),
          arrayOf("mask", ScalarType::Bool, {length, 1},
                  std::vector<uint8_t>(length, 1))};
}

static std::filesystem::path save(const std::string &graph,
                                  const std::filesystem::path &path) {
  onnx::ModelProto proto;
  std::string text = "<ir_version: 9, opset_import: [\"\" : 20]>\n" + graph;
  auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  REQUIRE(status.ErrorMessage() == "");
  std::ofstream(path, std::ios::binary) << proto.SerializeAsString();
  return path;
}

TestCompiler::TestCompiler(std::string text, const std::string &precision,
                           const std::string &target)
    : graph(std::move(text)), model(save(graph, folder.path / "model.onnx")) {
  options.precision = precision;
  options.target = target;
  options.loss = "cross-entropy";
  options.classAxis = -1;
  options.optimizer = "sgd";
  options.deterministic = target == "cuda";
}

Program TestCompiler::run(CompileOptions chosen) {
  // Tests ask for the same programs, and compiling is most of their time.
  static std::map<std::string, Compilation> cache;
  std::string key = graph + chosen.precision + chosen.target + chosen.loss +
                    chosen.optimizer + formatShape(chosen.shardedFor) +
                    formatNames(chosen.widened) + formatNames(chosen.freeze) +
                    (chosen.isolateOps ? "isolated" : "");
  for (const Variant &variant : chosen.variants) {
    for (const Shape &shape : variant.inputShapes)
      key += formatShape(shape);
    for (EntryKind kind : variant.entries)
      key += format::EnumNameEntryKind(kind);
  }
  if (!cache.contains(key)) {
    if (chosen.target == "cuda")
      chosen.dumpDirectory = useStandIns() / std::to_string(cache.size());
    cache[key] = demi::compile(model, chosen);
  }
  if (!chosen.isolateOps)
    report = cache[key].report;
  return cache[key].program;
}

Program TestCompiler::compileFirst(const std::vector<EntryKind> &kinds,
                                   const std::vector<Batch> &batches) {
  CompileOptions chosen = options;
  for (const Batch &batch : batches) {
    Variant &variant = chosen.variants.emplace_back(Variant{{}, kinds});
    for (const Signature &input : model.inputs())
      for (const Array &array : batch)
        if (array.origin.name == input.name)
          variant.inputShapes.push_back(array.shape);
  }
  return run(chosen);
}

static Program withoutWeights(Program program) {
  for (const auto &variable : program.description.variables)
    if (isWeight(variable->role))
      variable->data_offset = -1;
  return program;
}

Program TestCompiler::compile(EntryKind kind, const Batch &batch) {
  onCall("compile");
  return withoutWeights(compileFirst({kind}, {batch}));
}

Program TestCompiler::widen(const std::vector<std::string> &nodes) {
  onCall("widen");
  options.widened = nodes;
  return {};
}

std::vector<std::string>
TestCompiler::selectHalf(const std::vector<std::string> &nodes) {
  std::vector<std::string> half;
  for (const Report::Node &node : report.nodes)
    if (node.precision != "fp32" && std::ranges::count(nodes, node.name))
      half.push_back(node.name);
  return half;
}

Program TestCompiler::compileReference(const format::EntryT &like) {
  onCall("reference");
  CompileOptions chosen = options;
  chosen.target = "cpu";
  chosen.precision = "fp32";
  chosen.isolateOps = true;
  chosen.deterministic = false;
  chosen.widened.clear();
  chosen.variants = {{{}, {EntryKind::Train}}};
  for (size_t i = 0; i < model.inputs().size(); ++i)
    chosen.variants[0].inputShapes.push_back(like.inputs[i]->buffer->shape);
  return withoutWeights(run(chosen));
}

SessionOptions testOptions() {
  SessionOptions options;
  options.runtime.autotune = false;
  options.training.learningRate = 0.1F;
  return options;
}

} // namespace demi::test
