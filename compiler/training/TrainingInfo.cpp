//===- TrainingInfo.cpp - ONNX's own training graphs ----------------------===//
//
// Joins the main graph and the algorithm, and restates Gradient nodes and
// bindings as nodes of demi's domain.
//
//===----------------------------------------------------------------------===//

#include "compiler/training/Readers.h"
#include "compiler/training/Wiring.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <onnx/common/constants.h>

using namespace demi;
using llvm::StringRef;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TrainingInfoProto;

using Names = std::vector<std::string>;

/// For a training graph that is valid, and beyond demi.
static Error unsupported(const std::string &cause) {
  return Error(cause + "\nnote: with --loss, demi trains the main graph and "
                       "leaves the training graph aside");
}

static bool updatesAnything(const TrainingInfoProto &training) {
  return !training.update_binding().empty();
}

bool demi::hasTrainingInfo(const onnx::ModelProto &model) {
  return llvm::any_of(model.training_info(), updatesAnything);
}

static bool isTrainingOp(const NodeProto &node,
                         std::initializer_list<StringRef> types) {
  return node.domain() == onnx::AI_ONNX_PREVIEW_TRAINING_DOMAIN &&
         llvm::is_contained(types, node.op_type());
}

namespace {
/// A Gradient node, and the part of the graph that it differentiates.
struct Gradient {
  explicit Gradient(const NodeProto &node);
  std::string describe(const std::string &cause) const {
    return "node " + quoted(getNodeName(node)) + " (Gradient) " + cause;
  }

  NodeProto node;
  /// `xs` and then `zs`, for which the node's inputs give the values.
  Names variables;
  std::string y;
};

class Joiner {
public:
  Joiner(Model::Impl &joined, const Model::Impl &source,
         const TrainingInfoProto &training)
      : joined(joined), graph(*joined.proto.mutable_graph()), source(source),
        training(training) {}

  void run();

private:
  void append(const GraphProto &part);
  Names checkBindings();
  std::vector<Gradient> takeGradients(const llvm::StringSet<> &needed);
  std::string substituteInputs(const Gradient &gradient);
  void declareGradients(const Gradient &gradient,
                        const llvm::StringSet<> &needed);
  void declareRate();

  Model::Impl &joined;
  GraphProto &graph;
  const Model::Impl &source;
  const TrainingInfoProto &training;
  /// The outputs of Gradient nodes that an update needs.
  llvm::StringSet<> gradients;
};
} // namespace

Gradient::Gradient(const NodeProto &node) : node(node) {
  const auto *xs = findAttribute(node, "xs"),
             *target = findAttribute(node, "y");
  if (!xs || !target)
    throw Error(describe("lacks its attribute 'xs' or 'y'"));
  y = target->s();
  llvm::append_range(variables, xs->strings());
  if (const auto *zs = findAttribute(node, "zs"))
    llvm::append_range(variables, zs->strings());
  if (node.input_size() != std::ssize(variables) ||
      node.output_size() > xs->strings_size())
    throw Error(describe("needs an input for each name in 'xs' and 'zs', and "
                         "at most an output for each in 'xs'"));
}

void Joiner::append(const GraphProto &part) {
  // Some writers list what the algorithm takes from the main graph as inputs.
  Wiring earlier(graph);
  for (const auto *input : getTrueInputs(part))
    if (!earlier.defines(input->name()))
      *graph.add_input() = *input;
  for (const auto &tensor : part.initializer())
    joined.tensors.borrow(declareInitializer(graph, tensor),
                          source.tensors.getBytes(tensor));
  for (const auto &tensor : part.sparse_initializer()) {
    onnx::TensorProto &dense = declareInitializer(graph, tensor.values());
    *dense.mutable_dims() = tensor.dims();
    joined.tensors.borrow(dense, source.tensors.getBytes(tensor));
  }
  graph.mutable_node()->MergeFrom(part.node());
}

/// Returns the values that are bound.
Names Joiner::checkBindings() {
  Wiring wiring(graph);
  llvm::StringSet<> keys;
  Names values;
  for (const auto &binding : training.update_binding()) {
    std::string subject = "update_binding names " + quoted(binding.key());
    if (!wiring.isInitializer(binding.key()))
      throw Error(subject + ", which is not an initializer");
    if (!keys.insert(binding.key()).second)
      throw Error(subject + " twice");
    if (!wiring.defines(binding.value()))
      throw Error(subject + " with the value " + quoted(binding.value()) +
                  ", which neither the main graph nor the algorithm makes");
    values.push_back(binding.value());
  }
  return values;
}

std::vector<Gradient> Joiner::takeGradients(const llvm::StringSet<> &needed) {
  std::vector<Gradient> taken;
  eraseIf(*graph.mutable_node(), [&](const NodeProto &node) {
    bool isTaken = isTrainingOp(node, {"Gradient"}) &&
                   llvm::any_of(node.output(), [&](StringRef output) {
                     return needed.contains(output);
                   });
    if (isTaken)
      taken.emplace_back(node);
    return isTaken;
  });
  if (taken.empty())
    throw unsupported("no update of the training graph comes from a Gradient "
                      "node, so it has no loss");
  return taken;
}

/// Returns `y` as computed from the node's inputs. Where those are not the
/// named values themselves, the nodes in between are copied.
std::string Joiner::substituteInputs(const Gradient &gradient) {
  Wiring wiring(graph);
  for (const std::string &name : llvm::concat<const std::string>(
           gradient.variables, llvm::ArrayRef(gradient.y)))
    if (!wiring.defines(name))
      throw Error(gradient.describe("names " + quoted(name) +
                                    ", which is not a value of the graph"));
  if (llvm::equal(gradient.variables, gradient.node.input()))
    return gradient.y;

  llvm::StringMap<std::string> renamed;
  llvm::StringSet<> stops;
  for (auto [name, input] :
       llvm::zip_equal(gradient.variables, gradient.node.input())) {
    renamed[name] = input;
    stops.insert(name);
  }
  std::string prefix = getNodeName(gradient.node) + "/";
  llvm::DenseSet<const NodeProto *> between;
  llvm::StringSet<> sources = wiring.findSources({gradient.y}, stops);
  for (StringRef value : sources.keys())
    if (const NodeProto *maker = wiring.getMaker(value);
        maker && renamed.try_emplace(value, prefix + value.str()).second)
      between.insert(maker);
  for (int i : llvm::seq(graph.node_size())) {
    if (!between.contains(&graph.node(i)))
      continue;
    NodeProto copy = graph.node(i);
    if (llvm::any_of(copy.attribute(), [](auto &a) { return a.has_g(); }))
      throw unsupported(gradient.describe(
          "gives other values to a graph with control flow in it"));
    copy.set_name(prefix + getNodeName(copy));
    for (std::string &input : *copy.mutable_input())
      if (renamed.contains(input))
        input = renamed.at(input);
    for (std::string &output : *copy.mutable_output())
      if (!output.empty())
        output.insert(0, prefix);
    *graph.add_node() = std::move(copy);
  }
  return renamed.contains(gradient.y) ? renamed.at(gradient.y) : gradient.y;
}

void Joiner::declareGradients(const Gradient &gradient,
                              const llvm::StringSet<> &needed) {
  Wiring wiring(graph);
  const auto &inputs = gradient.node.input();
  // The node takes its inputs for independent, and autodiff would not.
  llvm::StringSet<> upstream = wiring.findSources(llvm::filter_to_vector(
      inputs, [&](StringRef input) { return wiring.getMaker(input); }));
  for (auto [weight, output] : llvm::zip(inputs, gradient.node.output())) {
    if (!needed.contains(output))
      continue;
    if (!wiring.isInitializer(weight))
      throw unsupported(gradient.describe(
          "gives an update the gradient by " + quoted(weight) +
          ", and only gradients by initializers are supported"));
    if (upstream.contains(weight) || llvm::count(inputs, weight) > 1)
      throw unsupported(gradient.describe(
          "holds an input fixed that depends on " + quoted(weight)));
    addStepNode(graph, step::weightGradient,
                getNodeName(gradient.node) + "/" + weight, {weight}, {output});
    gradients.insert(output);
  }
}

/// The rate is the first input of an optimizer, or what a gradient is
/// multiplied by in `Sub(weight, Mul(rate, gradient))`.
void Joiner::declareRate() {
  Wiring wiring(graph);
  auto followsGradient = [&](const std::string &value) {
    return llvm::any_of(
        wiring.findSources({value}).keys(),
        [&](StringRef name) { return gradients.contains(name); });
  };
  llvm::SmallSetVector<std::pair<const NodeProto *, int>, 4> uses;
  bool coversAll = true;
  for (const auto &binding : training.update_binding()) {
    const NodeProto *last = wiring.getMaker(binding.value());
    if (!last || last->input_size() < 2)
      continue;
    if (isTrainingOp(*last, {"Momentum", "Adagrad", "Adam"})) {
      uses.insert({last, 0});
      continue;
    }
    if (last->op_type() != "Sub" || last->input(0) != binding.key())
      continue;
    const NodeProto *product = wiring.getMaker(last->input(1));
    if (product && product->op_type() == "Mul" && product->input_size() == 2 &&
        followsGradient(product->input(0)) !=
            followsGradient(product->input(1)))
      uses.insert({product, followsGradient(product->input(0)) ? 1 : 0});
    else
      coversAll &= !followsGradient(last->input(1));
  }
  if (uses.empty())
    return;
  const std::string given = uses[0].first->input(uses[0].second),
                    rate = "demi::rate";
  for (NodeProto &node : *graph.mutable_node())
    for (int input : {0, 1}) {
      if (!uses.contains({&node, input}))
        continue;
      if (node.input(input) == given)
        node.set_input(input, rate);
      else
        coversAll = false;
    }
  setAttribute(addStepNode(graph, step::rate, rate, {given}, {rate}),
               "settable", coversAll);
}

void Joiner::run() {
  joined.path = source.path;
  joined.proto.set_ir_version(source.proto.ir_version());
  *joined.proto.mutable_opset_import() = source.proto.opset_import();
  *joined.proto.mutable_functions() = source.proto.functions();
  append(source.proto.graph());
  append(training.algorithm());
  *graph.mutable_output() = source.proto.graph().output();

  llvm::StringSet<> needed = Wiring(graph).findSources(checkBindings());
  std::vector<Gradient> taken = takeGradients(needed);
  std::string loss = substituteInputs(taken.front());
  for (const Gradient &gradient : taken) {
    if (&gradient != &taken.front() && substituteInputs(gradient) != loss)
      throw unsupported(gradient.describe(
          "has another loss than node " +
          quoted(getNodeName(taken.front().node)) + ", and a step has one"));
    declareGradients(gradient, needed);
  }
  llvm::StringSet<> forward = Wiring(graph).findSources({loss});
  for (StringRef name : forward.keys())
    if (gradients.contains(name))
      throw unsupported("the loss " + quoted(loss) +
                        " depends on the gradient " + quoted(name) +
                        ", so it needs a second derivative");
  declareLoss(joined.proto, loss, taken.front().y);
  declareRate();
  for (const auto &binding : training.update_binding())
    declareUpdate(graph, binding.key(), binding.value());
}

std::unique_ptr<Model::Impl>
demi::readTrainingInfo(std::unique_ptr<Model::Impl> file) {
  const auto &entries = file->proto.training_info();
  if (auto steps = llvm::count_if(entries, updatesAnything); steps > 1)
    throw unsupported(llvm::formatv("the model has {0} training graphs that "
                                    "take turns, and only one is supported",
                                    steps));
  initialize(*file);
  file->check();
  auto joined = std::make_unique<Model::Impl>();
  Joiner(*joined, *file, *llvm::find_if(entries, updatesAnything)).run();
  joined->check();
  joined->training.emplace().files = file->tensors.getSideFiles();
  joined->training->saved = std::move(file);
  return joined;
}
