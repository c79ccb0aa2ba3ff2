//===- Wiring.cpp - Following and adding a graph's edges ------------------===//

#include "compiler/training/Wiring.h"

#include "passes/TrainingStep.h"

using namespace demi;
using llvm::ArrayRef;
using llvm::StringRef;
using onnx::NodeProto;

Wiring::Wiring(const onnx::GraphProto &graph) {
  for (const NodeProto &node : graph.node())
    for (const std::string &output : node.output())
      if (!output.empty())
        makers[output] = &node;
  for (const auto &tensor : graph.initializer())
    initializers.insert(tensor.name());
  for (const auto &input : graph.input())
    inputs.insert(input.name());
}

/// The node's inputs, and every name that its subgraphs read.
static void appendReads(const NodeProto &node,
                        llvm::SmallVectorImpl<StringRef> &names) {
  llvm::append_range(names, node.input());
  for (const auto &attribute : node.attribute()) {
    for (const NodeProto &inner : attribute.g().node())
      appendReads(inner, names);
    for (const auto &output : attribute.g().output())
      names.push_back(output.name());
  }
}

llvm::StringSet<> Wiring::findSources(ArrayRef<std::string> values,
                                      const llvm::StringSet<> &stops) const {
  llvm::StringSet<> sources;
  auto waiting = llvm::to_vector_of<StringRef>(values);
  while (!waiting.empty()) {
    StringRef value = waiting.pop_back_val();
    if (value.empty() || !sources.insert(value).second || stops.contains(value))
      continue;
    if (const NodeProto *maker = getMaker(value))
      appendReads(*maker, waiting);
  }
  return sources;
}

const onnx::AttributeProto *demi::findAttribute(const NodeProto &node,
                                                StringRef name) {
  for (const auto &attribute : node.attribute())
    if (attribute.name() == name)
      return &attribute;
  return nullptr;
}

void demi::setAttribute(NodeProto &node, StringRef name, int64_t value) {
  eraseIf(*node.mutable_attribute(),
          [&](const auto &attribute) { return attribute.name() == name; });
  onnx::AttributeProto &attribute = *node.add_attribute();
  attribute.set_name(name.str());
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

NodeProto &demi::addStepNode(onnx::GraphProto &graph, StringRef type,
                             const std::string &name,
                             ArrayRef<std::string> inputs,
                             ArrayRef<std::string> outputs) {
  NodeProto &node = *graph.add_node();
  node.set_domain(step::domain.str());
  node.set_op_type(type.str());
  node.set_name(name);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.mutable_output()->Add(outputs.begin(), outputs.end());
  return node;
}

void demi::declareLoss(onnx::ModelProto &model, const std::string &value,
                       const std::string &name) {
  onnx::OperatorSetIdProto &opset = *model.add_opset_import();
  opset.set_domain(step::domain.str());
  opset.set_version(1);
  const std::string total = "demi::loss";
  onnx::AttributeProto &label =
      *addStepNode(*model.mutable_graph(), step::loss, total, {value}, {total})
           .add_attribute();
  label.set_name("name");
  label.set_type(onnx::AttributeProto::STRING);
  label.set_s(name);
  model.mutable_graph()->add_output()->set_name(total);
}

void demi::declareUpdate(onnx::GraphProto &graph,
                         const std::string &initializer,
                         const std::string &value) {
  addStepNode(graph, step::update, "update/" + initializer,
              {initializer, value});
}

onnx::TensorProto &demi::declareInitializer(onnx::GraphProto &graph,
                                            const onnx::TensorProto &like) {
  onnx::TensorProto &tensor = *graph.add_initializer();
  tensor.set_name(like.name());
  tensor.set_data_type(like.data_type());
  *tensor.mutable_dims() = like.dims();
  return tensor;
}
