//===- RunnableModel.cpp - A model, as ONNX Runtime wants it --------------===//

#include "compiler/calibrate/RunnableModel.h"

#include "compiler/onnx/Structure.h"

using namespace demi;
using namespace demi::calibration;
using llvm::StringRef;
using onnx::AttributeProto;

/// ONNX Runtime refuses a version that is newer than itself, though it reads
/// the same fields in all from this one on.
static constexpr int64_t newestIrVersion = 10;

/// The type of the node's `seed` attribute, if it draws random numbers.
static std::optional<AttributeProto::AttributeType>
getSeedType(const onnx::NodeProto &node) {
  StringRef op = node.op_type();
  if (op == "Dropout" && node.input_size() > 2 && !node.input(2).empty())
    return AttributeProto::INT;
  if (op.starts_with("RandomNormal") || op.starts_with("RandomUniform") ||
      op == "Bernoulli" || op == "Multinomial")
    return AttributeProto::FLOAT;
  return std::nullopt;
}

static void seedGenerators(onnx::GraphProto &graph, int &count) {
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    bool isSeeded = false;
    for (AttributeProto &attribute : *node.mutable_attribute()) {
      isSeeded |= attribute.name() == "seed";
      if (attribute.has_g())
        seedGenerators(*attribute.mutable_g(), count);
    }
    auto type = getSeedType(node);
    count += type.has_value();
    if (!type || isSeeded)
      continue;
    AttributeProto &seed = *node.add_attribute();
    seed.set_name("seed");
    seed.set_type(*type);
    if (type == AttributeProto::INT)
      seed.set_i(count);
    else
      seed.set_f(static_cast<float>(count));
  }
}

RunnableModel calibration::makeRunnable(ExportedModel exported) {
  onnx::ModelProto model;
  if (!model.ParseFromString(exported.proto))
    throw Refusal("the graph is past Protobuf's limits");
  model.set_ir_version(std::min(model.ir_version(), newestIrVersion));
  model.clear_training_info();
  // Opset 22 only added BF16 to ops, and ONNX Runtime lacks some kernels for
  // it.
  for (onnx::OperatorSetIdProto &opset : *model.mutable_opset_import())
    if (getDomain(opset.domain()).empty() && opset.version() == 22)
      opset.set_version(21);
  if (llvm::none_of(model.opset_import(), [](const auto &opset) {
        return opset.domain() == probeDomain;
      })) {
    onnx::OperatorSetIdProto &opset = *model.add_opset_import();
    opset.set_domain(probeDomain);
    opset.set_version(1);
  }
  int generators = 0;
  seedGenerators(*model.mutable_graph(), generators);
  exported.proto = model.SerializeAsString();
  return {std::move(exported), generators > 0};
}
