//===- Job.cpp - Work that the Python package hands to demi ---------------===//

#include "tools/demi/Job.h"

#include "compiler/Preflight.h"
#include "compiler/onnx/StripTraining.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "runtime/train/Weights.h"
#include "tools/demi/CompileCommand.h"
#include "tools/demi/ModelRecompiler.h"
#include "tools/demi/Optimize.h"
#include "tools/demi/PlanJson.h"
#include "tools/demi/ProgramData.h"
#include "tools/demi/Shapes.h"
#include "tools/demi/Source.h"

#include <csignal>
#include <fstream>
#include <iostream>
#include <set>
#include <sys/prctl.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace demi {

using format::EntryKind;
using nlohmann::json;

static constexpr int protocolVersion = 1;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Magnitudes, smallest, largest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerRange, node, values, gradients,
                                   hasHalfValues, hasHalfGradients)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord::Event, step, cause, node, action)

/// A row of numbers, with null for one that is not finite.
static void from_json(const json &row, RunRecord::Step &step) {
  auto at = [&](size_t i) {
    return row.at(i).is_null() ? NAN : row.at(i).get<float>();
  };
  step = {row.at(0), at(1), at(2), at(3), at(4)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, steps, events, layers, widened,
                                   policy, warnings)

namespace {

/// The model of a `train` request, with the flags to compile it under.
struct Subject {
  Request request;
  Model model;
  /// False for a source that can only receive a program's weights.
  bool canCompile = true;
  /// As in `SourcedProgram`.
  std::string mismatch = {};
};

class Job {
public:
  Job(fs::path folder, const Request &request);
  void run();

private:
  /// Refuses all that can be refused before a batch has been seen.
  void check();
  /// One entry, for the shapes of a batch.
  void compile();
  /// The model, with the weights of a run.
  void save();
  void report();

  Subject readSubject(bool isForward = false) const;
  Variant chooseVariant(const Subject &subject, EntryKind kind,
                        std::optional<LabelHint> &labels) const;
  void write(const std::string &name, const std::string &text) const;
  void write(const json &reply) const;
  void write(const Report &report) const;

  fs::path folder;
  json order;
  const Request &request;
};

} // namespace

Job::Job(fs::path location, const Request &request)
    : folder(std::move(location)),
      order(json::parse(std::ifstream(folder / "job.json"))), request(request) {
  if (order.at("version") != protocolVersion)
    throw Error("this program belongs to another version of the Python "
                "package\nnote: install demi again");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (order.at("parent") != getppid())
    throw Error("the process that started this job has ended");
}

void Job::write(const std::string &name, const std::string &text) const {
  if (!(std::ofstream(folder / name) << text << std::flush))
    throw Error(escaped((folder / name).string()) +
                ": cannot write the file\nnote: set TMPDIR to a folder that "
                "has room");
}

void Job::write(const json &reply) const {
  write("reply.json", reply.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true,
                                 json::error_handler_t::replace));
}

void Job::write(const Report &report) const {
  write("report.json", report.toJson());
  write("report.html", report.toHtml());
}

Subject Job::readSubject(bool isForward) const {
  if (namesProgram(request.input)) {
    SourcedProgram sourced(request);
    return {sourced.request, std::move(sourced.model),
            sourced.settings.has_value(), sourced.mismatch};
  }
  // A forward pass would otherwise need the inputs of a training graph.
  if (isForward && request.ortCheckpoint.empty())
    if (Model model = readModel(request.input);
        !std::ranges::count(inputNames(model), "lazy_reset_grad"))
      return {request, std::move(model)};
  return {request, readModelToCompile(request.input, request)};
}

/// Pairs of a name and a shape, whose axes are sizes or names.
static json describeInputs(const Model &model) {
  json inputs = json::array();
  for (const Signature &input : model.inputs()) {
    json shape = input.shape ? json::array() : json();
    for (const Dimension &axis : input.shape.value_or(std::vector<Dimension>()))
      shape.push_back(axis.size ? json(*axis.size) : json(axis.name));
    inputs.push_back(json::array({input.name, shape}));
  }
  return inputs;
}

void Job::check() {
  auto [flags, model, canCompile, mismatch] = readSubject();
  checkOutputs(request, model.files());
  json reply = {{"can_compile", canCompile},
                {"fingerprint", model.fingerprint()},
                {"repeat", {{"has_loss", model.hasTrainingGraph()}}},
                {"inputs", describeInputs(model)}};
  if (canCompile) {
    CompileOptions options = optionsFrom(flags, model);
    std::ignore = Dimensions(model, flags.step.dimensions);
    preflight(model, options);
    if (options.policyText)
      reply["repeat"]["policy"] = *options.policyText;
  }
  if (!mismatch.empty())
    std::cerr << "warning: " << mismatch
              << "\nnote: it only receives the trained weights; nothing is "
                 "compiled from it\n";
  write(reply);
}

Variant Job::chooseVariant(const Subject &subject, EntryKind kind,
                           std::optional<LabelHint> &labels) const {
  std::string file = subject.model.path().string();
  std::map<std::string, Array> given;
  std::vector<std::string> held;
  for (const json &tensor : order.at("tensors")) {
    const std::string &name = held.emplace_back(tensor.at(0));
    given[name].origin = {file, name};
    tensor.at(1).get_to(given[name].shape);
    if (name == labelsName)
      labels = {given[name].shape, tensor.at(2)};
  }
  std::vector<const Array *> arrays;
  std::vector<std::string> names = inputNames(subject.model);
  for (const std::string &name : names) {
    if (!given.contains(name))
      throw Error(escaped(file) + ": array " + quoted(name) +
                  " is missing\nnote: the batch holds " +
                  (held.empty() ? "nothing" : formatNames(held)) +
                  "; the model wants " + formatNames(names));
    arrays.push_back(&given[name]);
  }
  return {Dimensions(subject.model, subject.request.step.dimensions)
              .shapesOf(arrays),
          {kind}};
}

static EntryKind parseKind(const std::string &name) {
  for (EntryKind kind : format::EnumValuesEntryKind())
    if (name == format::EnumNameEntryKind(kind))
      return kind;
  throw Error("there is no entry of the kind " + quoted(name));
}

void Job::compile() {
  EntryKind kind = parseKind(order.at("kind"));
  Subject subject = readSubject(/*isForward=*/kind == EntryKind::Predict);
  const Model &model = subject.model;
  // The file has been read once, and may have been a pipe.
  if (order.contains("policy"))
    subject.request.step.policyText = order["policy"];

  CompileOptions options = optionsFrom(subject.request, model);
  options.variants = {chooseVariant(subject, kind, options.labels)};
  options.widened = order.at("widened");
  if (kind == EntryKind::Predict)
    options.loss = "none";
  else if (options.loss == "auto" && !model.hasTrainingGraph())
    options.loss = order.at("loss");
  // A program's loss was chosen with no labels at hand.
  if (kind == EntryKind::Predict || namesProgram(request.input))
    options.labels.reset();
  if (order.at("reference"))
    options = asReference(options);

  auto [program, plan] =
      ModelCompiler(subject.request, model).compile(options).result;
  // A module's stands for all of its traces. A file's is what `check` found.
  std::string expected = order.at("fingerprint");
  std::string &fingerprint = program.description.fingerprint;
  if (order.contains("has_loss") && fingerprint != expected &&
      order["has_loss"] == model.hasTrainingGraph())
    throw Error(escaped(model.path().string()) +
                ": the model has changed since the trainer was made\nnote: "
                "put the file back, or make another trainer");
  fingerprint = expected;

  std::set<std::string> held = order.at("held");
  if (!held.empty())
    program = withoutValues(program, [&](size_t index, auto) {
      const format::VariableT &variable = *program.description.variables[index];
      return isWeight(variable.role) && held.contains(variable.name);
    });
  writeProgram(program, folder / "program.demi");
  write(json(plan));
}

void Job::save() {
  Model model = readSubject().model;
  checkOutputs(request, model.files());
  DataFile file(order.at("weights").get<std::string>());
  std::vector<Array> arrays;
  std::map<std::string, std::span<const float>> values;
  for (const Array *array : file.require(file.namesOtherThan({}))) {
    std::span bytes =
        arrays.emplace_back(packedAs(ScalarType::F32, *array)).bytes;
    values[array->origin.name] = {reinterpret_cast<const float *>(bytes.data()),
                                  bytes.size() / sizeof(float)};
  }
  if (!request.forInference)
    return model.saveWithWeights(values, request.output);
  model.saveForInference(values, request.output);
  if (std::optional<std::string> draw = findDrawInInference(model))
    std::cerr << "warning: " << escaped(model.path().string()) << ": node "
              << quoted(*draw)
              << " draws random numbers, and --for-inference keeps it\n";
}

void Job::report() {
  Report whole = order.at("plan");
  if (order.contains("run"))
    whole.run = std::make_shared<RunRecord>(order["run"]);
  write(whole);
}

void Job::run() {
  std::string action = order.at("action");
  if (action == "check")
    check();
  else if (action == "inputs")
    write(json{{"inputs", describeInputs(readModel(request.input))}});
  else if (action == "compile")
    compile();
  else if (action == "save")
    save();
  else if (action == "report")
    report();
  else if (request.command == Request::Command::Optimize)
    write(optimizeModel(request));
  else
    write(compileModel(request));
}

void serveJob(const fs::path &folder, const Request &request) {
  Job(folder, request).run();
}

} // namespace demi
