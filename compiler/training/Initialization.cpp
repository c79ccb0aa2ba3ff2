//===- Initialization.cpp - The values that training starts from ----------===//
//
// An initialization graph has no inputs. Once its random draws are constants,
// lowering it and folding the result computes it.
//
//===----------------------------------------------------------------------===//

#include "compiler/Diagnostics.h"
#include "compiler/onnx/Import.h"
#include "compiler/training/Readers.h"
#include "compiler/training/Wiring.h"
#include "passes/Entry.h"
#include "passes/Lower/Evaluator.h"
#include "passes/Lower/Passes.h"
#include "passes/Passes.h"
#include "runtime/format/Text.h"

#include <random>

using namespace mlir;
using namespace demi;
using onnx::NodeProto;
using onnx::TensorProto;

/// A shape is only a claim, so what is drawn for it has a limit.
static constexpr int64_t maxDrawnElements = int64_t(1) << 28;

static TensorProto *findInitializer(onnx::ModelProto &model, StringRef name) {
  SmallVector<onnx::GraphProto *> graphs = {model.mutable_graph()};
  for (auto &training : *model.mutable_training_info())
    if (training.has_algorithm())
      graphs.push_back(training.mutable_algorithm());
  for (onnx::GraphProto *graph : graphs)
    for (TensorProto &tensor : *graph->mutable_initializer())
      if (tensor.name() == name)
        return &tensor;
  return nullptr;
}

static const TensorProto &makeConstant(NodeProto &node, TensorProto value) {
  node.set_op_type("Constant");
  node.clear_input();
  node.clear_attribute();
  onnx::AttributeProto &attribute = *node.add_attribute();
  attribute.set_name("value");
  attribute.set_type(onnx::AttributeProto::TENSOR);
  return *attribute.mutable_t() = std::move(value);
}

/// A node with no seed takes its position, so that runs repeat.
static TensorProto draw(const NodeProto &node, std::span<const int64_t> shape,
                        uint32_t position) {
  auto read = [&](StringRef name, float fallback) {
    const onnx::AttributeProto *attribute = findAttribute(node, name);
    return attribute ? attribute->f() : fallback;
  };
  TensorProto tensor;
  tensor.set_data_type(TensorProto::FLOAT);
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 1 || size > maxDrawnElements / count)
      throw Error("node " + quoted(getNodeName(node)) +
                  " of the initialization graph cannot draw the shape " +
                  formatShape(shape));
    count *= size;
    tensor.add_dims(size);
  }
  std::seed_seq seed = {
      std::bit_cast<uint32_t>(read("seed", static_cast<float>(position))),
      uint32_t(findAttribute(node, "seed") != nullptr)};
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> uniform;
  bool isNormal = node.op_type().starts_with("RandomNormal");
  float offset = read(isNormal ? "mean" : "low", 0);
  float width = isNormal ? read("scale", 1) : read("high", 1) - offset;
  for (int64_t i = 0; i < count; ++i)
    tensor.add_float_data(
        offset + width * (isNormal ? normal(generator) : uniform(generator)));
  return tensor;
}

/// The initialization graph with constants for its draws and for the
/// initializers that it reads, and with one output for each binding.
static onnx::GraphProto makeClosed(const onnx::TrainingInfoProto &training,
                                   onnx::ModelProto &model) {
  const onnx::GraphProto &source = training.initialization();
  if (auto inputs = getTrueInputs(source); !inputs.empty())
    throw Error("the initialization graph has the input " +
                quoted(inputs.front()->name()) + ", and must have none");
  onnx::GraphProto graph;
  llvm::StringMap<const TensorProto *> constants;
  auto addConstant = [&](const TensorProto &tensor) {
    NodeProto &node = *graph.add_node();
    node.add_output(tensor.name());
    constants[tensor.name()] = &makeConstant(node, tensor);
  };
  llvm::for_each(source.initializer(), addConstant);
  Wiring wiring(source);
  for (const NodeProto &original : source.node()) {
    for (const std::string &input : original.input())
      if (!wiring.defines(input) && !constants.contains(input))
        if (const TensorProto *outer = findInitializer(model, input))
          addConstant(*outer);
    NodeProto &node = *graph.add_node() = original;
    StringRef type = node.op_type();
    bool isLike = type.consume_back("Like");
    if ((type != "RandomNormal" && type != "RandomUniform") ||
        node.output_size() != 1)
      continue;
    const onnx::AttributeProto *shape = findAttribute(node, "shape");
    const TensorProto *like =
        node.input().empty() ? nullptr : constants.lookup(node.input(0));
    if (isLike ? like != nullptr : shape != nullptr)
      makeConstant(node, draw(node, isLike ? like->dims() : shape->ints(),
                              graph.node_size()));
  }
  for (const auto &binding : training.initialization_binding())
    graph.add_output()->set_name(binding.value());
  return graph;
}

/// The elements of `value`, or nothing if only a run could tell them.
static std::optional<std::string> evaluate(Value value,
                                           lower::Evaluator &evaluator) {
  // The evaluator has a limit on sizes, which a constant need not meet.
  if (auto constant = value.getDefiningOp<ir::ConstantOp>()) {
    SmallVector<char> storage;
    ArrayRef<char> bytes = ir::getBytes(constant.getValue(), storage);
    return std::string(bytes.begin(), bytes.end());
  }
  const lower::Literal *literal = evaluator.evaluate(value);
  if (!literal)
    return std::nullopt;
  std::string bytes;
  auto append = [&](auto number) {
    bytes.append(reinterpret_cast<const char *>(&number), sizeof(number));
  };
  for (lower::Element element : literal->expand())
    ir::isFloat(value) ? append(element.real()) : append(element.integer());
  return bytes;
}

static void assign(TensorProto &target, Value value,
                   lower::Evaluator &evaluator) {
  auto refuse = [&](const std::string &cause) {
    return Error("the initialization graph gives " + quoted(target.name()) +
                 " " + cause);
  };
  Type element = ir::elementTypeOf(value);
  if (!(element.isF32() && target.data_type() == TensorProto::FLOAT) &&
      !(element.isInteger(64) && target.data_type() == TensorProto::INT64))
    throw refuse("a value, but the two are not both float32 or both int64");
  if (!llvm::equal(ir::shapeOf(value), target.dims()))
    throw refuse("the shape " + formatShape(ir::shapeOf(value)) + ", not " +
                 formatShape(target.dims()));
  std::optional<std::string> bytes = evaluate(value, evaluator);
  if (!bytes)
    throw refuse("a value that cannot be computed while compiling\nnote: bind "
                 "it straight to a Constant, RandomNormal or RandomUniform "
                 "node, or store the value in the initializer");
  target.clear_float_data();
  target.clear_int64_data();
  target.clear_external_data();
  target.clear_data_location();
  target.set_raw_data(std::move(*bytes));
}

static void runInitialization(const onnx::TrainingInfoProto &training,
                              Model::Impl &file) {
  Model::Impl model;
  model.path = file.path;
  *model.proto.mutable_opset_import() = file.proto.opset_import();
  *model.proto.mutable_functions() = file.proto.functions();
  *model.proto.mutable_graph() = makeClosed(training, file.proto);
  namingFile("in the initialization graph", [&] { model.check(); });

  MLIRContext context(MLIRContext::Threading::DISABLED);
  loadDialects(context);
  Diagnostics diagnostics(context, "in the initialization graph");
  OwningOpRef<ModuleOp> module = importModel(model, context);
  PassManager passes(&context);
  passes.addPass(createLowerOnnx());
  diagnostics.check(passes.run(*module));

  ir::VariableTable variables(*module);
  lower::Evaluator evaluator(variables);
  for (auto [binding, value] : llvm::zip_equal(
           training.initialization_binding(),
           getReturn(*module->getOps<func::FuncOp>().begin()).getOperands())) {
    TensorProto *target = findInitializer(file.proto, binding.key());
    if (!target)
      throw Error("initialization_binding names " + quoted(binding.key()) +
                  ", which is not a dense initializer");
    assign(*target, value, evaluator);
  }
}

void demi::initialize(Model::Impl &file) {
  for (auto &training : *file.proto.mutable_training_info()) {
    if (!training.initialization_binding().empty())
      runInitialization(training, file);
    training.clear_initialization();
    training.clear_initialization_binding();
  }
}
