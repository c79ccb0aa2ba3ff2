//===- Import.cpp - From an ONNX file to the onnx dialect -----------------===//

#include "compiler/onnx/Import.h"

#include "compiler/onnx/Messages.h"
#include "compiler/onnx/ModelImpl.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Values.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Builders.h"

#include <onnx/common/constants.h>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using onnx::AttributeProto;

/// Tensors up to this size are copied, so that dumps show them.
static constexpr int64_t maxCopiedElements = 8;
/// Where PyTorch's dynamo exporter and demi's tracer say what an initializer
/// was in the module.
static constexpr StringLiteral kindKeys[] = {
    "pkg.torch.export.graph_signature.InputSpec.kind", "demi.kind"};

static void collectNames(const onnx::GraphProto &graph, bool isForeign,
                         Origins &origins);

/// Collects the value names of the graphs that are not imported: those of an
/// attribute that lists several, and all that are inside a foreign one.
static void collectNames(const NodeList &nodes, bool isForeign,
                         Origins &origins) {
  llvm::StringSet<> &names = origins.foreignNames;
  for (const onnx::NodeProto &node : nodes) {
    if (isForeign) {
      names.insert_range(node.input());
      names.insert_range(node.output());
    }
    for (const AttributeProto &attribute : node.attribute()) {
      collectNames(attribute.g(), isForeign, origins);
      for (const onnx::GraphProto &graph : attribute.graphs())
        collectNames(graph, /*isForeign=*/true, origins);
    }
  }
}

static void collectNames(const onnx::GraphProto &graph, bool isForeign,
                         Origins &origins) {
  llvm::StringSet<> &names = origins.foreignNames;
  collectNames(graph.node(), isForeign, origins);
  for (const auto &annotation : graph.quantization_annotation())
    for (const auto &parameter : annotation.quant_parameter_tensor_names())
      names.insert(parameter.value());
  if (!isForeign)
    return;
  origins.hasForeignGraphs = true;
  for (const auto &value :
       llvm::concat<const onnx::ValueInfoProto>(graph.input(), graph.output()))
    names.insert(value.name());
  for (const auto &tensor : graph.initializer())
    names.insert(tensor.name());
}

static void findForeignNames(Origins &origins) {
  const onnx::ModelProto &model = origins.model.impl().proto;
  collectNames(model.graph(), /*isForeign=*/false, origins);
  for (const auto &training : model.training_info()) {
    collectNames(training.algorithm(), /*isForeign=*/true, origins);
    for (const auto &binding : llvm::concat<const onnx::StringStringEntryProto>(
             training.initialization_binding(), training.update_binding()))
      origins.foreignNames.insert_range(
          std::array{binding.key(), binding.value()});
  }
}

namespace {
/// What the nodes of one graph, or of one call of a function, can refer to.
struct Scope {
  const Scope *outer = nullptr;
  const Opsets *opsets = nullptr;
  /// The attributes of the call around these nodes.
  const llvm::StringMap<const AttributeProto *> *arguments = nullptr;
  /// The names of the calls around these nodes.
  std::string prefix;
  std::map<StringRef, Value> values = {};
  /// In a function, the names that its caller has for its outputs.
  std::map<StringRef, std::string> outputNames = {};

  /// The name that a value of this scope has once the calls are inlined.
  std::string getFullName(StringRef name) const {
    auto found = outputNames.find(name);
    return found != outputNames.end() ? found->second : prefix + name.str();
  }

  /// `Structure` has checked that each name is defined.
  Value lookup(StringRef name) const {
    auto found = values.find(name);
    return found != values.end() ? found->second : outer->lookup(name);
  }

  /// Null for a reference to an attribute that the call does not set.
  const AttributeProto *resolve(const AttributeProto &attribute) const {
    if (attribute.ref_attr_name().empty())
      return &attribute;
    return arguments ? arguments->lookup(attribute.ref_attr_name()) : nullptr;
  }
};

class Importer {
public:
  /// `origins` may be null.
  Importer(const Model::Impl &model, Origins *origins, MLIRContext &context)
      : model(model), origins(origins), b(&context),
        valueType(ValueType::get(&context)) {}

  OwningOpRef<ModuleOp> run() {
    OwningOpRef<ModuleOp> module = ModuleOp::create(b.getUnknownLoc());
    Opsets opsets = getOpsets(model.proto.opset_import());
    graphOpset = opsets.lookup("");
    b.setInsertionPointToEnd(module->getBody());
    auto graph = b.create<GraphOp>(b.getUnknownLoc(), graphOpset);
    Scope root;
    root.opsets = &opsets;
    importGraph(model.proto.graph(), graph.getRegion(), root);
    return module;
  }

private:
  Type importType(const onnx::TypeProto &type) {
    return demi::importType(type, b.getContext());
  }

  template <typename Op>
  Op record(Op op, Origin origin) {
    if (origins) {
      op->setAttr(attr::origin,
                  b.getI64IntegerAttr(std::ssize(origins->entries)));
      origins->entries.push_back(std::move(origin));
    }
    return op;
  }

  Attribute importTensor(std::span<const int64_t> dims, int dataType,
                         ArrayRef<char> bytes) {
    Type element = getElementType(dataType, b.getContext());
    auto type = RankedTensorType::get({dims.data(), dims.size()}, element);
    if (isa<ForeignType>(element))
      return TypeAttr::get(type);
    if (type.getNumElements() > maxCopiedElements) {
      size_t alignment = llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
      return DenseResourceElementsAttr::get(
          type, "tensor" + std::to_string(resources++),
          UnmanagedAsmResourceBlob::allocateWithAlign(bytes, alignment));
    }
    if (element.isInteger(1))
      return DenseElementsAttr::get(
          type, ArrayRef(SmallVector<bool>(bytes.begin(), bytes.end())));
    return DenseElementsAttr::getFromRawBuffer(type, bytes);
  }
  Attribute importTensor(const onnx::TensorProto &tensor) {
    return importTensor(tensor.dims(), tensor.data_type(),
                        model.tensors.getBytes(tensor));
  }
  Attribute importTensor(const onnx::SparseTensorProto &tensor) {
    return importTensor(tensor.dims(), tensor.values().data_type(),
                        model.tensors.getBytes(tensor));
  }

  Attribute importAttribute(const AttributeProto &attribute) {
    switch (attribute.type()) {
    case AttributeProto::INT:
      return b.getI64IntegerAttr(attribute.i());
    case AttributeProto::FLOAT:
      return b.getF32FloatAttr(attribute.f());
    case AttributeProto::STRING:
      return b.getStringAttr(attribute.s());
    case AttributeProto::INTS:
      return b.getDenseI64ArrayAttr(
          llvm::to_vector_of<int64_t>(attribute.ints()));
    case AttributeProto::FLOATS:
      return b.getDenseF32ArrayAttr(
          llvm::to_vector_of<float>(attribute.floats()));
    case AttributeProto::STRINGS:
      return b.getStrArrayAttr(
          llvm::to_vector_of<StringRef>(attribute.strings()));
    case AttributeProto::TENSOR:
      return attribute.has_t() ? importTensor(attribute.t()) : b.getUnitAttr();
    case AttributeProto::SPARSE_TENSOR:
      return attribute.has_sparse_tensor()
                 ? importTensor(attribute.sparse_tensor())
                 : b.getUnitAttr();
    case AttributeProto::TYPE_PROTO:
      return TypeAttr::get(importType(attribute.tp()));
    default:
      return b.getUnitAttr();
    }
  }

  llvm::StringMap<StringAttr> findKinds(const onnx::GraphProto &graph) {
    llvm::StringMap<StringAttr> kinds;
    auto search = [&](const auto &messages) {
      for (const auto &message : messages)
        for (const auto &entry : message.metadata_props())
          if (llvm::is_contained(kindKeys, StringRef(entry.key())))
            kinds[message.name()] = b.getStringAttr(entry.value());
    };
    search(graph.value_info());
    search(graph.input());
    search(graph.initializer());
    return kinds;
  }

  void importGraph(const onnx::GraphProto &graph, Region &region,
                   const Scope &outer) {
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&region);
    Location loc = b.getUnknownLoc();
    Scope scope{&outer, outer.opsets, outer.arguments, outer.prefix};
    for (const auto *input : getTrueInputs(graph))
      scope.values[input->name()] =
          record(b.create<InputOp>(loc, valueType, input->name(),
                                   importType(input->type())),
                 {.declaration = input});

    llvm::StringMap<StringAttr> kinds = findKinds(graph);
    auto addInitializer = [&](StringRef name, Attribute value, Origin origin) {
      scope.values[name] =
          record(b.create<InitializerOp>(loc, valueType, name, value,
                                         kinds.lookup(name)),
                 std::move(origin));
    };
    for (const auto &tensor : graph.initializer())
      addInitializer(tensor.name(), importTensor(tensor), {.tensor = &tensor});
    for (const auto &tensor : graph.sparse_initializer())
      addInitializer(tensor.values().name(), importTensor(tensor),
                     {.sparseTensor = &tensor});

    importNodes(graph.node(), scope);
    for (const auto &output : graph.output())
      record(b.create<OutputOp>(loc, output.name(), scope.lookup(output.name()),
                                output.has_type()
                                    ? TypeAttr::get(importType(output.type()))
                                    : nullptr),
             {.declaration = &output});
    if (origins)
      markExposed(graph, scope);
  }

  /// Marks the values that someone outside the module reads or replaces.
  void markExposed(const onnx::GraphProto &graph, const Scope &scope) {
    auto expose = [&](Value value) {
      if (auto initializer = value.getDefiningOp<InitializerOp>())
        initializer->setAttr(attr::exposed, b.getUnitAttr());
    };
    if (model.proto.ir_version() >= firstOverridableIR)
      for (const auto &input : graph.input())
        expose(scope.lookup(input.name()));
    for (auto [name, value] : scope.values) {
      if (!origins->foreignNames.contains(name))
        continue;
      expose(value);
      b.create<OutputOp>(b.getUnknownLoc(), name, value, nullptr)
          ->setAttr(attr::implicit, b.getUnitAttr());
    }
  }

  void importNodes(const NodeList &nodes, Scope &scope) {
    for (const onnx::NodeProto *node : model.structure.getSorted(nodes)) {
      SmallVector<Value> inputs;
      for (const std::string &name : node->input())
        inputs.push_back(name.empty() ? omit() : scope.lookup(name));
      if (!origins && node->domain() == onnx::AI_ONNX_PREVIEW_TRAINING_DOMAIN &&
          node->op_type() == "Gradient")
        appendNamedValues(*node, scope, inputs);
      const onnx::FunctionProto *callee =
          origins && origins->isForCopy ? nullptr
                                        : model.structure.getCallee(*node);
      SmallVector<Value> outputs =
          callee ? inlineCall(*node, *callee, inputs, scope)
                 : importNode(*node, inputs, scope);
      for (auto [name, value] : llvm::zip(node->output(), outputs))
        if (!name.empty())
          scope.values[name] = value;
    }
  }

  /// A Gradient node names values in its attributes, which lowering needs as
  /// operands. It refuses a node that is left with too few.
  static void appendNamedValues(const onnx::NodeProto &node, const Scope &scope,
                                SmallVectorImpl<Value> &inputs) {
    auto append = [&](StringRef name) {
      if (auto found = scope.values.find(name); found != scope.values.end())
        inputs.push_back(found->second);
    };
    for (StringRef key : {"xs", "zs", "y"})
      for (const AttributeProto &attribute : node.attribute()) {
        if (attribute.name() != key)
          continue;
        llvm::for_each(attribute.strings(), append);
        append(attribute.s());
      }
  }

  Value omit() { return b.create<OmittedOp>(b.getUnknownLoc(), valueType); }

  SmallVector<Value> importNode(const onnx::NodeProto &node, ValueRange inputs,
                                const Scope &scope) {
    NamedAttrList settings;
    SmallVector<StringRef> subgraphNames;
    SmallVector<const onnx::GraphProto *> subgraphs;
    Origin origin{.node = &node};
    for (const AttributeProto &attribute : node.attribute()) {
      const AttributeProto *value = scope.resolve(attribute);
      origin.attributes.push_back(value);
      if (attribute.has_g()) {
        subgraphNames.push_back(attribute.name());
        subgraphs.push_back(&attribute.g());
      } else if (value && !attribute.name().empty()) {
        settings.set(attribute.name(), importAttribute(*value));
      }
    }
    StringRef domain = getDomain(node.domain());
    int64_t opset = scope.opsets->lookup(domain);
    ir::SourceNode source{b.getStringAttr(scope.prefix + getNodeName(node)),
                          b.getStringAttr(node.op_type())};
    // Some ops take their meaning from the number of their outputs.
    int outputs = node.output_size();
    while (outputs > 0 && node.output(outputs - 1).empty())
      --outputs;
    auto op = b.create<NodeOp>(
        source.getLocation(), SmallVector<Type>(outputs, valueType), source.op,
        inputs,
        settings.empty() ? nullptr : settings.getDictionary(b.getContext()),
        domain.empty() ? nullptr : b.getStringAttr(domain),
        domain.empty() && opset == graphOpset ? nullptr
                                              : b.getI64IntegerAttr(opset),
        subgraphs.empty() ? nullptr : b.getStrArrayAttr(subgraphNames),
        subgraphs.size());
    origin.settings = op.getSettingsAttr();
    record(op, std::move(origin));
    if (origins)
      op->setAttr(attr::names,
                  b.getArrayAttr(llvm::map_to_vector(
                      node.output(), [&](const std::string &name) -> Attribute {
                        return b.getStringAttr(
                            name.empty() ? "" : scope.getFullName(name));
                      })));
    for (auto [graph, region] : llvm::zip(subgraphs, op.getBodies()))
      importGraph(*graph, region, scope);
    return op.getResults();
  }

  SmallVector<Value> inlineCall(const onnx::NodeProto &call,
                                const onnx::FunctionProto &function,
                                ValueRange inputs, const Scope &caller) {
    llvm::StringMap<const AttributeProto *> arguments;
    for (const AttributeProto &fallback : function.attribute_proto())
      arguments[fallback.name()] = &fallback;
    for (const AttributeProto &attribute : call.attribute())
      if (const AttributeProto *value = caller.resolve(attribute))
        arguments[attribute.name()] = value;

    Opsets opsets = getOpsets(function.opset_import(), *caller.opsets);
    Scope scope{nullptr, &opsets, &arguments,
                caller.prefix + getNodeName(call) + "/"};
    for (auto [i, name] : llvm::enumerate(function.input()))
      scope.values[name] = i < inputs.size() ? inputs[i] : omit();
    for (auto [inner, outer] : llvm::zip(function.output(), call.output()))
      if (!outer.empty())
        scope.outputNames.emplace(inner, caller.getFullName(outer));
    importNodes(function.node(), scope);
    return llvm::map_to_vector(
        function.output(), [&](StringRef name) { return scope.lookup(name); });
  }

  const Model::Impl &model;
  Origins *origins;
  OpBuilder b;
  Type valueType;
  int64_t graphOpset = 0;
  /// MLIR makes equal keys unique by trying suffixes, in quadratic time.
  int64_t resources = 0;
};
} // namespace

OwningOpRef<ModuleOp> demi::importModel(const Model &model,
                                        MLIRContext &context) {
  return importModel(model.impl(), context);
}

OwningOpRef<ModuleOp> demi::importModel(const Model::Impl &model,
                                        MLIRContext &context) {
  context.loadDialect<OnnxDialect>();
  return Importer(model, nullptr, context).run();
}

OwningOpRef<ModuleOp> demi::importModel(Origins &origins,
                                        MLIRContext &context) {
  context.loadDialect<OnnxDialect>();
  findForeignNames(origins);
  return Importer(origins.model.impl(), &origins, context).run();
}
