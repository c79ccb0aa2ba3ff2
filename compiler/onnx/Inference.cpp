//===- Inference.cpp - The types of a graph's values ----------------------===//
//
// ONNX's inference runs one node at a time, so no weight is copied and a node
// that fails spoils no other. Element types also travel along the schemas' type
// variables, backwards too, which finds those of unknown ops' results.
//
//===----------------------------------------------------------------------===//

#include "compiler/onnx/Inference.h"

#include "compiler/onnx/Messages.h"
#include "compiler/onnx/ModelImpl.h"
#include "dialects/onnx/Values.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/CrashRecoveryContext.h"

#include <onnx/defs/schema.h>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using onnx::TensorProto;
using onnx::TensorShapeProto;
using onnx::TypeProto;

/// Inference reads axes, sizes and scales, and none of them is longer.
static constexpr int64_t maxDataElements = 4096;
static constexpr int maxRank = 64;

namespace {
/// What is known of one value.
struct Fact {
  TypeProto type;
  /// The elements of a small constant, or of a known result of shape
  /// arithmetic.
  std::optional<TensorProto> data;
  /// The same for a list of integers, of which some may be unknown.
  std::optional<TensorShapeProto> sizes;
  /// While the element type is unknown: the values that share it.
  SmallVector<Fact *, 0> peers;

  int getElement() const { return type.tensor_type().elem_type(); }
  bool lacksElement() const {
    return type.has_tensor_type()
               ? getElement() == TensorProto::UNDEFINED
               : type.value_case() == TypeProto::VALUE_NOT_SET;
  }
  const TensorShapeProto *getShape() const {
    return type.tensor_type().has_shape() ? &type.tensor_type().shape()
                                          : nullptr;
  }
};

class Inference {
public:
  Inference(const Origins &origins, const InferenceOptions &options)
      : origins(origins), options(options) {}

  void run(GraphOp graph);
  /// `given` has the types of the inputs, or nulls. Returns the outputs'.
  std::vector<const TypeProto *> inferGraph(Region &region,
                                            const onnx::GraphProto &source,
                                            ArrayRef<const TypeProto *> given);
  Fact &get(Value value) {
    std::unique_ptr<Fact> &fact = facts[value];
    if (!fact)
      fact = std::make_unique<Fact>();
    return *fact;
  }

private:
  using Declarations =
      llvm::DenseMap<StringRef, SmallVector<const TypeProto *, 1>>;

  void bindSymbols(const onnx::GraphProto &graph);
  void believe(Fact &fact, TypeProto declared, bool isInput = false);
  void inferNode(NodeOp node, const Declarations &declarations);
  void unify(ArrayRef<Parameter> parameters);

  const Origins &origins;
  const InferenceOptions &options;
  DenseMap<Value, std::unique_ptr<Fact>> facts;
  /// The symbolic sizes of the model's inputs, with their nominal values.
  llvm::StringMap<int64_t> symbols;
};

class Subgraph : public onnx::GraphInferencer {
public:
  Subgraph(Inference &inference, Region &region, const onnx::GraphProto &source)
      : inference(inference), region(region), source(source) {}

  std::vector<const TypeProto *>
  doInferencing(const std::vector<const TypeProto *> &types,
                const std::vector<const TensorProto *> &) override {
    if (!outputs)
      outputs = inference.inferGraph(region, source, types);
    return *outputs;
  }

private:
  Inference &inference;
  Region &region;
  const onnx::GraphProto &source;
  std::optional<std::vector<const TypeProto *>> outputs;
};

/// One node, as ONNX's functions want to see it.
class NodeContext : public onnx::InferenceContext,
                    public onnx::DataPropagationContext {
public:
  NodeContext(Inference &inference, NodeOp node, const Origin &origin);

  /// Leaves what it finds in the facts of the node's results.
  void run(const onnx::OpSchema *schema);

private:
  const onnx::AttributeProto *
  getAttribute(const std::string &name) const override {
    return attributes.lookup(name);
  }
  size_t getNumInputs() const override { return inputs.size(); }
  size_t getNumOutputs() const override { return outputs.size(); }
  const TypeProto *getInputType(size_t index) const override {
    return inputs.at(index)->lacksElement() ? nullptr : &inputs[index]->type;
  }
  const TensorProto *getInputData(size_t index) const override {
    const std::optional<TensorProto> &data = inputs.at(index)->data;
    return data ? &*data : nullptr;
  }
  const TensorShapeProto *getSymbolicInput(size_t index) const override {
    const std::optional<TensorShapeProto> &sizes = inputs.at(index)->sizes;
    return sizes ? &*sizes : nullptr;
  }
  const TensorShapeProto *getInputData(size_t index) override {
    return getSymbolicInput(index);
  }
  const onnx::SparseTensorProto *getInputSparseData(size_t) const override {
    return nullptr;
  }
  TypeProto *getOutputType(size_t index) override { return &found.at(index); }
  const TypeProto *getOutputType(size_t index) const override {
    return &outputs.at(index)->type;
  }
  onnx::GraphInferencer *
  getGraphAttributeInferencer(const std::string &name) override {
    return &subgraphs.at(name);
  }
  void addOutputData(size_t index, TensorShapeProto &&sizes) override;

  bool claimsHugeRank(const onnx::OpSchema &schema) const;

  std::vector<Fact *> inputs, outputs;
  std::vector<TypeProto> found;
  llvm::StringMap<const onnx::AttributeProto *> attributes;
  std::deque<onnx::AttributeProto> changedAttributes;
  std::map<std::string, Subgraph> subgraphs;
};
} // namespace

NodeContext::NodeContext(Inference &inference, NodeOp node,
                         const Origin &origin)
    : found(node.getNumResults()) {
  for (Value input : node.getInputs())
    inputs.push_back(&inference.get(input));
  for (Value output : node.getOutputs())
    outputs.push_back(&inference.get(output));
  forEachAttribute(
      node, origin,
      [&](StringRef name, const onnx::AttributeProto &value) {
        attributes[name] = &value;
      },
      [&](onnx::AttributeProto value) {
        const auto &kept = changedAttributes.emplace_back(std::move(value));
        attributes[kept.name()] = &kept;
      });
  for (auto [index, region] : llvm::enumerate(node.getBodies())) {
    StringRef name = cast<StringAttr>((*node.getSubgraphs())[index]);
    const onnx::AttributeProto *source = findSubgraph(origin, name);
    attributes[name] = source;
    subgraphs.try_emplace(name.str(), inference, region,
                          source ? source->g()
                                 : onnx::GraphProto::default_instance());
  }
}

/// Whether `step` ended normally. ONNX's functions trust their node: given a
/// stride of zero or an operand of the wrong rank, some throw and some crash.
static bool attempt(function_ref<void()> step) {
  bool finished = false;
  llvm::CrashRecoveryContext().RunSafely([&] {
    try {
      step();
      finished = true;
    } catch (const std::exception &) {
      finished = false;
    }
  });
  return finished;
}

/// From an operand that holds a shape, ONNX would allocate axes without end.
bool NodeContext::claimsHugeRank(const onnx::OpSchema &schema) const {
  return llvm::any_of(llvm::zip(schema.inputs(), inputs), [&](auto pair) {
    auto [formal, fact] = pair;
    const TensorShapeProto *shape = fact->getShape();
    return (StringRef(formal.GetName()).ends_with("shape") ||
            schema.Name() == "ConstantOfShape") &&
           shape && shape->dim_size() == 1 &&
           shape->dim(0).dim_value() > maxRank;
  });
}

void NodeContext::run(const onnx::OpSchema *schema) {
  bool succeeded =
      schema && schema->has_type_and_shape_inference_function() &&
      !claimsHugeRank(*schema) &&
      attempt([&] { schema->GetTypeAndShapeInferenceFunction()(*this); });
  for (Subgraph &subgraph : llvm::make_second_range(subgraphs))
    subgraph.doInferencing({}, {});

  for (auto [fact, type] : llvm::zip_equal(outputs, found)) {
    if (type.has_tensor_type()) {
      auto &tensor = *type.mutable_tensor_type();
      if (!succeeded || tensor.shape().dim_size() > maxRank)
        tensor.clear_shape();
      if (tensor.elem_type() == TensorProto::UNDEFINED)
        tensor.set_elem_type(fact->getElement());
    }
    if (type.value_case() != TypeProto::VALUE_NOT_SET)
      fact->type = std::move(type);
  }
  if (succeeded && schema->has_data_propagation_function() &&
      outputs.front()->getElement() == TensorProto::INT64)
    attempt([&] { schema->GetDataPropagationFunction()(*this); });
}

void NodeContext::addOutputData(size_t index, TensorShapeProto &&sizes) {
  Fact &fact = *outputs.at(index);
  const TensorShapeProto *shape = fact.getShape();
  if (!shape || shape->dim_size() > 1 || sizes.dim_size() > maxRank ||
      sizes.dim_size() !=
          (shape->dim().empty() ? 1 : shape->dim(0).dim_value()))
    return;
  fact.sizes = std::move(sizes);
  TensorProto data;
  data.set_data_type(TensorProto::INT64);
  if (!shape->dim().empty())
    data.add_dims(fact.sizes->dim_size());
  for (const auto &dim : fact.sizes->dim()) {
    if (!dim.has_dim_value())
      return;
    data.add_int64_data(dim.dim_value());
  }
  fact.data = std::move(data);
}

static void recordData(Value value, Fact &fact) {
  ElementsAttr tensor =
      isStoredTensor(value) ? getStoredTensor(value) : nullptr;
  if (!tensor || tensor.size() > maxDataElements ||
      tensor.getShapedType().getRank() > 1)
    return;
  fact.data = exportTensor(tensor);
  if (fact.data->data_type() != TensorProto::INT64 || tensor.size() > maxRank)
    return;
  fact.sizes.emplace();
  for (int64_t i : llvm::seq(tensor.size())) {
    int64_t size = 0;
    std::memcpy(&size, &fact.data->raw_data()[i * sizeof(size)], sizeof(size));
    fact.sizes->add_dim()->set_dim_value(size);
  }
}

/// Gives an element type to `first` and to all that must share it.
static void resolve(Fact &first, int element) {
  SmallVector<Fact *> waiting = {&first};
  while (!waiting.empty()) {
    Fact &fact = *waiting.pop_back_val();
    if (fact.lacksElement())
      fact.type.mutable_tensor_type()->set_elem_type(element);
    llvm::append_range(waiting, std::exchange(fact.peers, {}));
  }
}

/// The element type where the schema allows just one.
static int getOnlyElement(const Parameter &parameter) {
  TensorProto::DataType element = TensorProto::UNDEFINED;
  StringRef type =
      parameter.types->size() == 1 ? StringRef(**parameter.types->begin()) : "";
  bool isTensor = type.consume_front("tensor(") && type.consume_back(")");
  return isTensor && TensorProto::DataType_Parse(type.upper(), &element)
             ? element
             : TensorProto::UNDEFINED;
}

void Inference::unify(ArrayRef<Parameter> parameters) {
  // For each variable, its best known value.
  llvm::SmallDenseMap<StringRef, Fact *> leaders;
  for (const Parameter &parameter : parameters) {
    if (parameter.variable.empty())
      continue;
    Fact *&leader = leaders[parameter.variable];
    if (!leader || leader->lacksElement())
      leader = &get(parameter.value);
  }
  for (const Parameter &parameter : parameters) {
    Fact &fact = get(parameter.value);
    if (parameter.variable.empty() || !fact.lacksElement())
      continue;
    Fact &leader = *leaders[parameter.variable];
    if (int element = leader.getElement() ? leader.getElement()
                                          : getOnlyElement(parameter)) {
      resolve(fact, element);
    } else if (&fact != &leader && leader.lacksElement()) {
      fact.peers.push_back(&leader);
      leader.peers.push_back(&fact);
    }
  }
}

static int64_t getNominalSize(size_t axis) { return axis == 0 ? 1 : 128; }

void Inference::bindSymbols(const onnx::GraphProto &graph) {
  for (const auto &input : graph.input())
    for (auto [axis, dim] :
         llvm::enumerate(input.type().tensor_type().shape().dim()))
      if (!dim.dim_param().empty())
        symbols.try_emplace(dim.dim_param(), getNominalSize(axis));
}

/// Adds what a declaration says, unless it is stale.
void Inference::believe(Fact &fact, TypeProto declared, bool isInput) {
  if (!declared.has_tensor_type()) {
    if (fact.type.value_case() == TypeProto::VALUE_NOT_SET)
      fact.type = std::move(declared);
    return;
  }
  auto &tensor = *declared.mutable_tensor_type();
  if (fact.lacksElement() && tensor.elem_type())
    resolve(fact, tensor.elem_type());
  if (!tensor.has_shape() ||
      !(fact.type.has_tensor_type() || fact.lacksElement()))
    return;

  auto &dims = *tensor.mutable_shape()->mutable_dim();
  for (auto [axis, dim] : llvm::enumerate(dims)) {
    if (dim.dim_value() < 0)
      dim.clear_value();
    if (!options.useNominalSizes || dim.has_dim_value())
      continue;
    if (int64_t size = symbols.lookup(dim.dim_param()); size || isInput)
      dim.set_dim_value(size ? size : getNominalSize(axis));
  }
  if (const TensorShapeProto *known = fact.getShape()) {
    if (known->dim_size() != dims.size())
      return;
    for (auto [found, dim] : llvm::zip_equal(known->dim(), dims)) {
      bool isSettled =
          found.has_dim_value() || symbols.contains(found.dim_param());
      if (isSettled && dim.has_dim_value() &&
          (!found.has_dim_value() || found.dim_value() != dim.dim_value()))
        return;
      if (isSettled || (found.has_dim_param() && !dim.has_dim_value()))
        dim = found;
    }
  }
  *fact.type.mutable_tensor_type()->mutable_shape() = tensor.shape();
}

void Inference::inferNode(NodeOp node, const Declarations &declarations) {
  const onnx::OpSchema *schema = findSchema(node);
  SmallVector<Parameter> parameters;
  if (schema)
    parameters = bindParameters(node, *schema);
  unify(parameters);
  NodeContext(*this, node, origins.lookup(node)).run(schema);

  auto names = node->getAttrOfType<ArrayAttr>(attr::names);
  for (OpResult result : node->getResults()) {
    Fact &fact = get(result);
    if (isOmitted(result)) {
      fact.type.Clear();
      continue;
    }
    if (names)
      for (const TypeProto *declared : declarations.lookup(
               cast<StringAttr>(names[result.getResultNumber()])))
        believe(fact, *declared);
    if (!schema && options.isFloat && options.isFloat(result))
      resolve(fact, TensorProto::FLOAT);
    recordData(result, fact);
  }
  unify(parameters);
}

std::vector<const TypeProto *>
Inference::inferGraph(Region &region, const onnx::GraphProto &source,
                      ArrayRef<const TypeProto *> given) {
  Declarations declarations;
  for (const auto &value : llvm::concat<const onnx::ValueInfoProto>(
           source.output(), source.value_info()))
    declarations[value.name()].push_back(&value.type());

  std::vector<const TypeProto *> outputs;
  for (Operation &op : region.front()) {
    if (auto node = dyn_cast<NodeOp>(op)) {
      inferNode(node, declarations);
    } else if (auto input = dyn_cast<InputOp>(op)) {
      if (const TypeProto *type =
              given.empty() ? nullptr : given.consume_front())
        get(input).type = *type;
      if (const auto *declaration = origins.lookup(input).declaration)
        believe(get(input), declaration->type(),
                isa<GraphOp>(op.getParentOp()));
    } else if (auto stored = dyn_cast<InitializerOp>(op)) {
      ElementsAttr tensor = getStoredTensor(stored);
      get(stored).type = exportType(cast<TensorType>(
          tensor ? tensor.getType()
                 : cast<TypeAttr>(stored.getValue()).getValue()));
      recordData(stored, get(stored));
    } else if (auto output = dyn_cast<OutputOp>(op)) {
      if (!output->hasAttr(attr::implicit))
        outputs.push_back(&get(output.getValue()).type);
    }
  }
  return outputs;
}

void Inference::run(GraphOp graph) {
  const onnx::GraphProto &source = origins.model.impl().proto.graph();
  bindSymbols(source);
  inferGraph(graph.getRegion(), source, {});

  auto getType = [&](Value result) -> TensorType {
    const Fact &fact = get(result);
    if (!fact.getElement())
      return nullptr;
    return cast<TensorType>(importType(fact.type, graph.getContext()));
  };
  graph.walk([&](Operation *op) {
    if (isa<InputOp, InitializerOp, NodeOp>(op))
      setKnownTypes(op, llvm::map_to_vector(op->getResults(), getType));
  });
}

void demi::inferTypes(ModuleOp module, const Origins &origins,
                      const InferenceOptions &options) {
  llvm::CrashRecoveryContext::Enable();
  auto restoreHandlers =
      llvm::make_scope_exit(llvm::CrashRecoveryContext::Disable);
  for (GraphOp graph : module.getOps<GraphOp>())
    Inference(origins, options).run(graph);
}
