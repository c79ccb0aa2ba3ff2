//===- OrtOptimizer.cpp - ONNX Runtime's optimizer models -----------------===//

#include "compiler/onnx/Structure.h"
#include "compiler/training/OrtGraphs.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

using namespace demi;
using llvm::StringRef;
using onnx::NodeProto;
using onnx::TensorProto;

/// What ONNX Runtime's optimizers start with. The model has no rate.
static constexpr float defaultRate = 1e-3F;

static TensorProto &addScalar(onnx::GraphProto &graph, const std::string &name,
                              TensorProto::DataType type) {
  TensorProto &tensor = *graph.add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(type);
  return tensor;
}

/// Returns its name. It is zeros unless the checkpoint has it as `savedAs`.
static std::string addMoment(onnx::GraphProto &graph, const TensorProto &weight,
                             const std::string &suffix,
                             const std::string &savedAs,
                             OrtCheckpoint &checkpoint) {
  TensorProto &moment = declareInitializer(graph, weight);
  moment.set_name(weight.name() + suffix);
  std::string &bytes = *moment.mutable_raw_data();
  OrtCheckpoint::Tensors &saved = checkpoint.moments[weight.name()];
  if (auto found = saved.find(savedAs); found != saved.end())
    bytes = std::move(*found->second.mutable_raw_data());
  else
    bytes.resize(weight.raw_data().size());
  return moment.name();
}

/// Returns the optimizer's node, and adds the clipping that may precede it.
static const NodeProto &readNodes(onnx::GraphProto &graph,
                                  const onnx::GraphProto &optimizer) {
  auto is = [](const NodeProto &node, StringRef type) {
    return node.domain() == ortDomain && node.op_type() == type;
  };
  for (const NodeProto &node : optimizer.node()) {
    if (&node == &optimizer.node(0) && is(node, "InplaceClipGradNorm")) {
      *addStepNode(graph, step::clip, getNodeName(node), {})
           .mutable_attribute() = node.attribute();
      continue;
    }
    if (&node == &*optimizer.node().rbegin() &&
        (is(node, "AdamWOptimizer") || is(node, "SGDOptimizerV2")))
      return node;
    throw Error("node " + quoted(getNodeName(node)) + " (" +
                escaped(node.op_type()) +
                ") is not supported in an optimizer model\nnote: it must be "
                "AdamWOptimizer or SGDOptimizerV2, alone or after "
                "InplaceClipGradNorm");
  }
  throw Error("the optimizer model has no optimizer");
}

void demi::appendOptimizer(onnx::GraphProto &graph,
                           const onnx::GraphProto &optimizer,
                           llvm::ArrayRef<TrainedWeight> weights,
                           OrtCheckpoint &checkpoint) {
  const NodeProto &source = readNodes(graph, optimizer);
  bool isAdam = source.op_type() == "AdamWOptimizer";

  const std::string first = "optimizer.lr", rate = "demi::rate",
                    updates = "optimizer.step";
  addScalar(graph, first, TensorProto::FLOAT)
      .add_float_data(checkpoint.rate > 0 ? checkpoint.rate : defaultRate);
  addStepNode(graph, step::rate, rate, {first}, {rate});
  addScalar(graph, updates, TensorProto::INT64)
      .add_int64_data(checkpoint.updates);

  std::vector<std::string> changed, gradients;
  for (const TrainedWeight &weight : weights) {
    changed.push_back(weight.tensor->name());
    gradients.push_back(weight.gradient);
  }
  if (isAdam)
    for (auto [suffix, savedAs] : {std::pair(".exp_avg", "momentum0"),
                                   std::pair(".exp_avg_sq", "momentum1")})
      for (const TrainedWeight &weight : weights)
        changed.push_back(
            addMoment(graph, *weight.tensor, suffix, savedAs, checkpoint));

  std::vector<std::string> inputs = {rate, updates}, outputs;
  llvm::append_range(inputs, changed);
  inputs.insert(inputs.begin() + 2 + std::ssize(weights), gradients.begin(),
                gradients.end());
  if (isAdam)
    changed.push_back(updates);
  for (const std::string &name : changed)
    declareUpdate(graph, name, outputs.emplace_back("demi::next/" + name));
  *addStepNode(graph, isAdam ? step::adamW : step::sgd, getNodeName(source),
               inputs, outputs)
       .mutable_attribute() = source.attribute();
}
