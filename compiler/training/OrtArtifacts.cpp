//===- OrtArtifacts.cpp - ONNX Runtime's training artifacts ---------------===//
//
// The training model takes its weights as inputs, and adds each gradient into a
// buffer. The checkpoint has the weights, and the optimizer model the update.
//
//===----------------------------------------------------------------------===//

#include "compiler/training/OrtGraphs.h"
#include "compiler/training/Readers.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Text.h"

#include "llvm/Support/Regex.h"

using namespace demi;
using llvm::StringRef;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;
using onnx::ValueInfoProto;
namespace fs = std::filesystem;

static bool isAccumulator(const NodeProto &node) {
  return node.domain() == ortDomain && node.op_type() == "InPlaceAccumulatorV2";
}

bool demi::isOrtTrainingModel(const onnx::ModelProto &model) {
  return llvm::any_of(model.graph().node(), isAccumulator);
}

/// The first of `names` that is beside the model, with the model's prefix.
static fs::path findBeside(const fs::path &model,
                           std::initializer_list<const char *> names) {
  std::string prefix = model.stem().string();
  size_t end = prefix.rfind("training_model");
  prefix.resize(end == std::string::npos ? 0 : end);
  std::error_code error;
  for (const char *name : names)
    if (fs::path path = model.parent_path() / (prefix + name);
        fs::exists(path, error))
      return path;
  return {};
}

/// Makes initializers of the inputs that the checkpoint has.
static void takeWeights(GraphProto &graph, OrtCheckpoint &checkpoint) {
  eraseIf(*graph.mutable_input(), [&](const ValueInfoProto &input) {
    auto saved = checkpoint.weights.extract(input.name());
    if (!saved)
      return false;
    TensorProto &tensor = saved.mapped();
    const auto &declared = input.type().tensor_type();
    auto fits = [](const auto &dim, int64_t size) {
      return !dim.has_dim_value() || dim.dim_value() == size;
    };
    if (declared.elem_type() != tensor.data_type() ||
        (declared.has_shape() &&
         !std::ranges::equal(declared.shape().dim(), tensor.dims(), fits)))
      throw Error("the weight " + quoted(input.name()) + " " +
                  formatShape(tensor.dims()) +
                  " has another type or shape than the model's\nnote: this is "
                  "the checkpoint of another model");
    *graph.add_initializer() = std::move(tensor);
    return true;
  });
}

/// Replaces the accumulators, and drops their inputs and outputs.
static std::vector<TrainedWeight> takeGradients(GraphProto &graph) {
  llvm::StringMap<const TensorProto *> tensors;
  for (const TensorProto &tensor : graph.initializer())
    tensors[tensor.name()] = &tensor;
  std::vector<TrainedWeight> weights;
  llvm::StringSet<> dropped;
  for (NodeProto &node : *graph.mutable_node()) {
    if (!isAccumulator(node))
      continue;
    std::string name = node.input_size() >= 2 ? node.input(0) : "";
    StringRef weight = name;
    if (!weight.consume_back("_grad.accumulation.buffer"))
      throw Error("node " + quoted(getNodeName(node)) +
                  " does not accumulate the gradient of a weight");
    if (!tensors.contains(weight))
      throw Error("the checkpoint lacks the weight " + quoted(weight) +
                  "\nnote: it is the checkpoint of another model");
    weights.push_back({tensors.at(weight), "demi::gradient/" + weight.str()});
    dropped.insert_range(node.input());
    dropped.insert_range(node.output());
    node.set_domain(step::domain.str());
    node.set_op_type(step::weightGradient.str());
    node.set_input(0, weight.str());
    node.mutable_input()->DeleteSubrange(2, node.input_size() - 2);
    node.clear_output();
    node.add_output(weights.back().gradient);
  }
  for (auto *values : {graph.mutable_input(), graph.mutable_output()})
    eraseIf(*values, [&](const ValueInfoProto &value) {
      return dropped.contains(value.name());
    });
  return weights;
}

static void keepOutputs(NodeProto &node, int count) {
  if (node.output_size() > count)
    node.mutable_output()->DeleteSubrange(count, node.output_size() - count);
}

/// Restates the forward ops that are not what their domain or name says.
static void standardizeNorms(onnx::ModelProto &model) {
  GraphProto &graph = *model.mutable_graph();
  int64_t opset = getOpsets(model.opset_import()).lookup("");
  Wiring wiring(graph);
  std::map<std::string, std::string> newestStatistics;
  for (NodeProto &node : *graph.mutable_node()) {
    if (node.op_type() == "SimplifiedLayerNormalization" ||
        (node.op_type() == "LayerNormalization" && opset < 17))
      node.set_domain(ortDomain.str());
    if (node.op_type() != "BatchNormInternal" || node.input_size() != 5 ||
        node.output_size() != 5)
      continue;
    node.clear_domain();
    node.set_op_type("BatchNormalization");
    eraseIf(*node.mutable_attribute(), [](const auto &attribute) {
      return attribute.name() == "training_mode";
    });
    if (opset >= 14) {
      setAttribute(node, "training_mode", 1);
      keepOutputs(node, 3);
    }
    // ONNX Runtime updates the running statistics in place.
    for (int i : {3, 4}) {
      if (!wiring.isInitializer(node.input(i)) || node.output(i - 2).empty())
        continue;
      auto newest =
          newestStatistics.emplace(node.input(i), node.input(i)).first;
      node.set_input(i, std::exchange(newest->second, node.output(i - 2)));
    }
  }
  for (const auto &[statistic, value] : newestStatistics)
    declareUpdate(graph, statistic, value);
}

/// The values that the first output, the loss, is taken of. It is its own if
/// the forward model computes it.
static std::vector<std::string> findPredictions(const GraphProto &graph) {
  // How ONNX Runtime names the values of the nodes that it adds.
  llvm::Regex added("^onnx::.*::[0-9]+$");
  std::vector<std::string> values;
  for (const NodeProto &node : graph.node())
    for (const std::string &output : node.output())
      if (!output.empty() && !added.match(output))
        values.push_back(output);
  llvm::StringSet<> reached = Wiring(graph).findSources(
      {graph.output(0).name()}, llvm::StringSet<>(llvm::from_range, values));
  llvm::erase_if(values,
                 [&](StringRef name) { return !reached.contains(name); });
  return values;
}

/// Puts the predictions in the place of the loss.
static void exposePredictions(GraphProto &graph) {
  std::vector<std::string> predictions = findPredictions(graph);
  if (predictions.empty())
    return;
  google::protobuf::RepeatedPtrField<ValueInfoProto> outputs;
  for (const std::string &name : predictions) {
    ValueInfoProto &output = *outputs.Add();
    output.mutable_type()->mutable_tensor_type()->set_elem_type(
        TensorProto::FLOAT);
    // ONNX Runtime drops an output's declaration, but its gradient has one.
    for (const ValueInfoProto &value :
         llvm::concat<const ValueInfoProto>(graph.value_info(), graph.output()))
      if (value.name() == name || value.name() == name + "_grad")
        *output.mutable_type() = value.type();
    output.set_name(name);
  }
  for (const ValueInfoProto &output : llvm::drop_begin(graph.output()))
    if (!llvm::is_contained(predictions, output.name()))
      *outputs.Add() = output;
  *graph.mutable_output() = std::move(outputs);
}

static void eraseUnneeded(GraphProto &graph) {
  llvm::StringSet<> needed = Wiring(graph).findSources(
      llvm::map_to_vector(graph.output(), [](const ValueInfoProto &value) {
        return value.name();
      }));
  auto isUnneeded = [&](const auto &value) {
    return !needed.contains(value.name());
  };
  eraseIf(*graph.mutable_node(), [&](const NodeProto &node) {
    return llvm::none_of(node.output(),
                         [&](StringRef name) { return needed.contains(name); });
  });
  eraseIf(*graph.mutable_input(), isUnneeded);
  eraseIf(*graph.mutable_initializer(), isUnneeded);
  eraseIf(*graph.mutable_value_info(), isUnneeded);
}

/// The evaluation model without its loss, and with the weights of `step`.
static std::unique_ptr<Model::Impl> readForwardModel(const fs::path &path,
                                                     const Model::Impl &step) {
  std::unique_ptr<Model::Impl> file = Model::Impl::parse(path);
  GraphProto &graph = *file->proto.mutable_graph();
  for (NodeProto &node : *graph.mutable_node()) {
    // The node is switched to inference, and left with training's outputs.
    const auto *mode = findAttribute(node, "training_mode");
    if (node.op_type() == "BatchNormalization" && (!mode || mode->i() == 0))
      keepOutputs(node, 1);
  }
  // The step's last output is its loss.
  *graph.mutable_output() = step.proto.graph().output();
  graph.mutable_output()->RemoveLast();
  eraseUnneeded(graph);

  llvm::StringMap<const TensorProto *> weights;
  for (const TensorProto &tensor : step.proto.graph().initializer())
    weights[tensor.name()] = &tensor;
  eraseIf(*graph.mutable_input(), [&](const ValueInfoProto &input) {
    const TensorProto *weight = weights.lookup(input.name());
    if (weight)
      file->tensors.borrow(declareInitializer(graph, *weight),
                           step.tensors.getBytes(*weight));
    return weight != nullptr;
  });
  file->check();
  return file;
}

std::unique_ptr<Model::Impl>
demi::readOrtArtifacts(std::unique_ptr<Model::Impl> file,
                       const TrainingFiles &given) {
  TrainingFiles paths = given;
  if (paths.checkpoint.empty())
    paths.checkpoint =
        findBeside(file->path, {"checkpoint", "checkpoint.ckpt"});
  if (paths.optimizer.empty())
    paths.optimizer =
        findBeside(file->path, {"optimizer_model.onnx", "adamw.onnx"});
  if (paths.checkpoint.empty())
    throw Error("this is one of ONNX Runtime's training models, whose weights "
                "are in a checkpoint, and no file named 'checkpoint' is beside "
                "it\nnote: give its path with --ort-checkpoint");
  Model::Impl::Training &training = file->training.emplace();
  auto withFile = [&](const fs::path &path, auto read) {
    training.files.push_back(path);
    namingFile(path, read);
  };

  GraphProto &graph = *file->proto.mutable_graph();
  OrtCheckpoint checkpoint;
  withFile(paths.checkpoint, [&] {
    checkpoint = OrtCheckpoint::read(paths.checkpoint);
    takeWeights(graph, checkpoint);
  });
  const std::string loss = graph.output(0).name();
  adoptBackward(graph, loss);
  std::vector<TrainedWeight> weights = takeGradients(graph);
  if (graph.output().empty() || graph.output(0).name() != loss)
    throw Error("the first output is not a loss");
  standardizeNorms(file->proto);
  exposePredictions(graph);
  declareLoss(file->proto, loss, loss);
  if (!paths.optimizer.empty())
    withFile(paths.optimizer, [&] {
      appendOptimizer(graph, Model::Impl::parse(paths.optimizer)->proto.graph(),
                      weights, checkpoint);
    });
  file->check();

  if (fs::path path = findBeside(file->path, {"eval_model.onnx"});
      !path.empty())
    withFile(path, [&] { training.saved = readForwardModel(path, *file); });
  return file;
}
