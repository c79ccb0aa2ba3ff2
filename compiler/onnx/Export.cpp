//===- Export.cpp - From the onnx dialect to an ONNX file -----------------===//

#include "compiler/onnx/Export.h"

#include "compiler/onnx/Draft.h"
#include "compiler/onnx/Messages.h"
#include "compiler/onnx/ModelImpl.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Values.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/ScopedHashTable.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::ValueInfoProto;

/// The doc string by which a converted model is known again. Files carry it, so
/// it must never change.
static constexpr StringLiteral addedMark = "Added by demi optimize.";
static constexpr StringLiteral narrowedMark = "Narrowed by demi optimize.";

/// For a model that has only custom ops, and now needs casts.
static constexpr int64_t fallbackOpset = 13;

/// The IR version that ONNX released with an opset.
static int64_t getIRVersion(int64_t opset) {
  // The first opset of each version, from version 4.
  static constexpr int64_t firstOpsets[] = {9,  10, 11, 12, 15,
                                            19, 21, 23, 24, 25};
  return 3 + (llvm::upper_bound(firstOpsets, opset) - std::begin(firstOpsets));
}

namespace {
/// Hands out names that are not in use.
class NameTable {
public:
  StringRef add(StringRef name) {
    return names.try_emplace(name).first->first();
  }

  StringRef invent(const Twine &wish) {
    std::string base = wish.str(), name = base;
    while (names.contains(name))
      name = base + "_" + std::to_string(++names[base]);
    return add(name);
  }

private:
  /// With the last number that was appended to each.
  llvm::StringMap<unsigned> names;
};

class Exporter {
public:
  Exporter(ModuleOp module, const Origins &origins)
      : graph(*module.getOps<GraphOp>().begin()), origins(origins),
        source(origins.model.impl().proto), draft(origins.model) {}

  Draft &run();

private:
  /// The names of one graph.
  struct Scope {
    /// Kept for the graph's outputs, which are made later.
    DenseSet<StringRef> reserved;
    DenseSet<StringRef> nodeNames;
  };

  void survey();
  void exportOpsets();
  void exportFunctions();

  StringRef nameValue(Value value, StringRef wish, const Scope &scope);
  void nameNode(NodeProto &proto, Scope &scope);

  void exportGraph(Block &block, const GraphProto &from, GraphProto &to);
  void exportInitializer(InitializerOp op, GraphProto &to);
  void exportInputs(Block &block, const GraphProto &from, GraphProto &to);
  void exportNode(NodeOp op, NodeProto &proto, Scope &scope);
  void exportAttributes(NodeOp op, NodeProto &proto);
  void exportOutput(OutputOp op, GraphProto &to, Scope &scope);
  void declare(const ValueInfoProto &from, Value value, ValueInfoProto &to);

  GraphOp graph;
  const Origins &origins;
  const onnx::ModelProto &source;
  Draft draft;

  /// All that the module has or that were invented, in any scope.
  NameTable valueNames, nodeNames;
  DenseSet<StringRef> usedNodeNames;
  /// A node with a name of its own has the first claim to it.
  DenseSet<StringRef> ownNodeNames;
  DenseMap<Value, StringRef> names;
  llvm::ScopedHashTable<StringRef, Value> visible;

  /// The opset of each domain in use.
  llvm::MapVector<StringRef, int64_t> domains;
  bool isRaised = false;
  /// Whether no added cast will show that the model is converted.
  bool needsMark = !origins.isForCopy;
};
} // namespace

static StringRef getWish(OpResult result) {
  auto wishes = result.getOwner()->getAttrOfType<ArrayAttr>(attr::names);
  return wishes ? cast<StringAttr>(wishes[result.getResultNumber()]).getValue()
                : "";
}

static int getStoredType(Operation *op) {
  auto type = op->getAttrOfType<TypeAttr>(attr::storedAs);
  return type ? static_cast<int>(getDataType(type.getValue())) : 0;
}

void Exporter::survey() {
  for (StringRef name : origins.foreignNames.keys())
    valueNames.add(name);
  auto opset = static_cast<int64_t>(graph.getOpset());
  isRaised = opset != getOpsets(source.opset_import()).lookup("");
  graph.walk([&](Operation *op) {
    if (auto label = op->getAttrOfType<StringAttr>("label"))
      valueNames.add(label);
    auto node = dyn_cast<NodeOp>(op);
    if (!node)
      return;
    for (OpResult result : op->getResults())
      valueNames.add(getWish(result));
    if (auto known = ir::SourceNode::at(op->getLoc()))
      nodeNames.add(known.name);
    if (const NodeProto *proto = origins.lookup(op).node)
      ownNodeNames.insert(proto->name());
    domains.try_emplace(
        node.getDomain().value_or(""),
        node.getOpset().value_or(opset ? opset : fallbackOpset));
    needsMark &= !op->hasAttr(attr::added);
  });
}

void Exporter::exportOpsets() {
  auto opset = static_cast<int64_t>(graph.getOpset());
  Opsets versions = getOpsets(source.opset_import());
  if (isRaised) {
    versions[""] = opset;
    draft.proto.set_ir_version(
        std::max(source.ir_version(), getIRVersion(opset)));
  }
  // ONNX's checker knows the default domain by its empty name only.
  DenseSet<StringRef> listed;
  for (const auto &import : source.opset_import()) {
    StringRef domain = getDomain(import.domain());
    if (!listed.insert(domain).second)
      continue;
    auto &copy = *draft.proto.add_opset_import();
    copy = import;
    copy.set_version(versions.lookup(domain));
    if (domain != import.domain())
      copy.set_domain("");
  }
  for (auto [domain, version] : domains) {
    if (listed.contains(domain))
      continue;
    auto &import = *draft.proto.add_opset_import();
    import.set_domain(domain.str());
    import.set_version(version);
  }
}

/// Inlined functions go, unless something that was not inlined may call them.
void Exporter::exportFunctions() {
  const Structure &structure = origins.model.impl().structure;
  auto isInUse = [&](const auto &function) {
    return structure.isInUse(function);
  };
  if (!origins.isForCopy && !origins.hasForeignGraphs &&
      (isRaised || llvm::all_of(source.functions(), isInUse)))
    return;
  for (const onnx::FunctionProto &function : source.functions()) {
    onnx::FunctionProto &copy = *draft.proto.add_functions();
    if (!isInUse(function)) {
      draft.copy(function, copy);
      continue;
    }
    draft.copy(function, copy, {onnx::FunctionProto::kNodeFieldNumber});
    for (const NodeProto *node : structure.getSorted(function.node()))
      draft.copy(*node, *copy.add_node());
  }
}

Draft &Exporter::run() {
  using onnx::ModelProto;
  draft.copy(source, draft.proto,
             {ModelProto::kGraphFieldNumber, ModelProto::kFunctionsFieldNumber,
              ModelProto::kOpsetImportFieldNumber});
  survey();
  exportOpsets();
  exportFunctions();
  exportGraph(*graph.getBody(), source.graph(), *draft.proto.mutable_graph());
  return draft;
}

/// `wish` if it is free, and else a name that says what the value is.
StringRef Exporter::nameValue(Value value, StringRef wish, const Scope &scope) {
  Operation *op = value.getDefiningOp();
  StringRef &name = names[value];
  // ONNX lets only a subgraph's inputs and initializers hide an outer name.
  bool mayHide = origins.isForCopy && !isa<NodeOp>(op);
  if (name.empty() && !wish.empty() && !scope.reserved.contains(wish) &&
      (mayHide || !visible.count(wish)))
    name = wish;
  if (name.empty()) {
    StringRef type = getKnownElementType(value)
                         ? getTypeName(getKnownElementType(value))
                         : "";
    StringRef suffix = llvm::StringSwitch<StringRef>(type)
                           .Case("float16", "_fp16")
                           .Case("bfloat16", "_bf16")
                           .Default(op->hasAttr(attr::added) ? "_fp32" : "");
    if (wish.empty() && op->hasAttr(attr::added))
      wish = names.lookup(op->getOperand(0));
    else if (wish.empty())
      wish = isa<NodeOp>(op) ? cast<NodeOp>(op).getOpType() : "value";
    name = valueNames.invent(wish + suffix);
  }
  visible.insert(name, value);
  return name;
}

/// Runtimes refuse a name that a graph has twice. A node without one is known
/// by its first output's, and a converted model spells that out.
void Exporter::nameNode(NodeProto &proto, Scope &scope) {
  if (proto.name().empty() && origins.isForCopy)
    return;
  DenseSet<StringRef> &used =
      origins.isForCopy ? scope.nodeNames : usedNodeNames;
  const std::string &wish = getNodeName(proto);
  StringRef name = proto.name().empty() || used.contains(wish)
                       ? nodeNames.invent(wish.empty() ? proto.op_type() : wish)
                       : nodeNames.add(wish);
  used.insert(name);
  proto.set_name(name.str());
}

void Exporter::exportInitializer(InitializerOp op, GraphProto &to) {
  const Origin &origin = origins.lookup(op);
  onnx::TensorProto *tensor = nullptr;
  if (origin.sparseTensor) {
    onnx::SparseTensorProto &sparse = *to.add_sparse_initializer();
    draft.copy(*origin.sparseTensor, sparse);
    tensor = sparse.mutable_values();
  } else if (origin.tensor) {
    tensor = to.add_initializer();
    draft.copy(*origin.tensor, *tensor);
  } else {
    tensor = to.add_initializer();
    *tensor = exportTensor(getStoredTensor(op));
  }
  tensor->set_name(names.lookup(op).str());
  if (int type = getStoredType(op))
    draft.narrow(*tensor, type);
}

/// Whether a declared shape disagrees with inference, which has taken in every
/// declaration that it could.
static bool isStale(const onnx::TensorShapeProto &declared, TensorType known) {
  if (!known.hasRank())
    return false;
  return declared.dim_size() != known.getRank() ||
         llvm::any_of(
             llvm::zip(declared.dim(), known.getShape()), [](auto pair) {
               auto &[dim, size] = pair;
               return dim.has_dim_value() && dim.dim_value() != size &&
                      (dim.dim_value() >= 0 || ShapedType::isStatic(size));
             });
}

/// Copies a declaration, and corrects what no longer holds.
void Exporter::declare(const ValueInfoProto &from, Value value,
                       ValueInfoProto &to) {
  to = from;
  TensorType known = getKnownType(value);
  if (!known || !from.type().has_tensor_type())
    return;
  auto &tensor = *to.mutable_type()->mutable_tensor_type();
  if (auto element = static_cast<int>(getDataType(known.getElementType())))
    tensor.set_elem_type(element);
  if (tensor.has_shape() && isStale(tensor.shape(), known))
    *tensor.mutable_shape() = exportType(known).tensor_type().shape();
}

void Exporter::exportInputs(Block &block, const GraphProto &from,
                            GraphProto &to) {
  // Only an old file has to list its weights.
  bool mustList = draft.proto.ir_version() < firstOverridableIR;
  bool mayList = mustList || source.ir_version() >= firstOverridableIR;
  llvm::MapVector<Operation *, bool> isListed;
  DenseMap<StringRef, Operation *> byLabel;
  for (Operation &op : block) {
    bool isWeight = isa<InitializerOp>(op);
    if (!isa<InputOp>(op) && !(isWeight && mayList))
      continue;
    byLabel.try_emplace(op.getAttrOfType<StringAttr>("label"), &op);
    if (!isWeight || (mustList && !origins.isForCopy))
      isListed[&op] = false;
  }

  for (const ValueInfoProto &input : from.input()) {
    Operation *op = byLabel.lookup(input.name());
    if (!op || (isa<InputOp>(op) && !origins.lookup(op).declaration))
      continue;
    ValueInfoProto &copy = *to.add_input();
    copy = input;
    copy.set_name(names.lookup(op->getResult(0)).str());
    if (int type = getStoredType(op))
      copy.mutable_type()->mutable_tensor_type()->set_elem_type(type);
    isListed[op] = true;
  }
  for (auto [op, listed] : isListed) {
    Value value = op->getResult(0);
    auto type = isa<InputOp>(op)
                    ? dyn_cast<TensorType>(cast<InputOp>(op).getDeclared())
                    : getKnownType(value);
    if (listed || !type)
      continue;
    ValueInfoProto &input = *to.add_input();
    input.set_name(names.lookup(value).str());
    *input.mutable_type() = exportType(type);
  }
}

void Exporter::exportAttributes(NodeOp op, NodeProto &proto) {
  const Origin &origin = origins.lookup(op);
  forEachAttribute(
      op, origin,
      [&](StringRef name, const onnx::AttributeProto &value) {
        onnx::AttributeProto &copy = *proto.add_attribute();
        draft.copy(value, copy);
        copy.set_name(name.str());
      },
      [&](onnx::AttributeProto value) {
        *proto.add_attribute() = std::move(value);
      });
  if (int type = getStoredType(op))
    for (onnx::AttributeProto &value : *proto.mutable_attribute())
      draft.narrow(value.has_t()
                       ? *value.mutable_t()
                       : *value.mutable_sparse_tensor()->mutable_values(),
                   type);

  for (auto [index, region] : llvm::enumerate(op.getBodies())) {
    StringRef name = cast<StringAttr>((*op.getSubgraphs())[index]);
    onnx::AttributeProto &copy = *proto.add_attribute();
    const onnx::AttributeProto *from = findSubgraph(origin, name);
    if (from) {
      draft.copy(*from, copy, {onnx::AttributeProto::kGFieldNumber});
    } else {
      copy.set_name(name.str());
      copy.set_type(onnx::AttributeProto::GRAPH);
    }
    exportGraph(region.front(),
                from ? from->g() : GraphProto::default_instance(),
                *copy.mutable_g());
  }

  if (!origin.node || proto.attribute_size() < 2)
    return;
  llvm::SmallDenseMap<StringRef, size_t> positions;
  for (auto [position, value] : llvm::enumerate(origin.node->attribute()))
    positions.try_emplace(value.name(), position);
  auto &attributes = *proto.mutable_attribute();
  std::stable_sort(attributes.pointer_begin(), attributes.pointer_end(),
                   [&](const auto *first, const auto *second) {
                     return positions.lookup_or(first->name(), SIZE_MAX) <
                            positions.lookup_or(second->name(), SIZE_MAX);
                   });
}

void Exporter::exportNode(NodeOp op, NodeProto &proto, Scope &scope) {
  if (const NodeProto *from = origins.lookup(op).node)
    draft.copy(*from, proto,
               {NodeProto::kInputFieldNumber, NodeProto::kOutputFieldNumber,
                NodeProto::kAttributeFieldNumber});
  proto.set_op_type(op.getOpType().str());
  if (StringRef domain = op.getDomain().value_or(""); domain != proto.domain())
    proto.set_domain(domain.str());
  for (Value input : op.getInputs())
    proto.add_input(names.lookup(input).str());
  exportAttributes(op, proto);
  for (OpResult result : op->getResults())
    proto.add_output(isOmitted(result)
                         ? ""
                         : nameValue(result, getWish(result), scope).str());

  // The report knows it by this name, even if it had none or was inlined.
  if (auto known = ir::SourceNode::at(op.getLoc());
      known && !origins.isForCopy &&
      (!proto.name().empty() || !ownNodeNames.contains(known.name)))
    proto.set_name(known.name.str());
  nameNode(proto, scope);
  if (op->hasAttr(attr::added))
    proto.set_doc_string(addedMark.str());
  else if (op->hasAttr(attr::half) && proto.doc_string().empty() &&
           std::exchange(needsMark, false))
    proto.set_doc_string(narrowedMark.str());
}

void Exporter::exportOutput(OutputOp op, GraphProto &to, Scope &scope) {
  Value value = op.getValue();
  StringRef name = names.lookup(value), label = op.getLabel();
  bool isImplicit = op->hasAttr(attr::implicit);
  bool needsLabel = isImplicit || isa<GraphOp>(op->getParentOp());
  // An inlined function may hand its input straight on.
  if (needsLabel ? name != label && !visible.count(label)
                 : value.getParentBlock() != op->getBlock()) {
    NodeProto &identity = *to.add_node();
    identity.set_op_type("Identity");
    identity.add_input(name.str());
    name = visible.count(label) ? valueNames.invent(label) : label;
    identity.add_output(name.str());
    visible.insert(name, value);
    nameNode(identity, scope);
  }
  if (isImplicit)
    return;
  ValueInfoProto &output = *to.add_output();
  if (const ValueInfoProto *declaration = origins.lookup(op).declaration)
    output = *declaration;
  auto type =
      dyn_cast_if_present<TensorType>(op.getDeclared().value_or(nullptr));
  if (type && type != importType(output.type(), op.getContext()))
    *output.mutable_type() = exportType(type);
  output.set_name((needsLabel ? label : name).str());
}

void Exporter::exportGraph(Block &block, const GraphProto &from,
                           GraphProto &to) {
  draft.copy(
      from, to,
      {GraphProto::kInputFieldNumber, GraphProto::kInitializerFieldNumber,
       GraphProto::kSparseInitializerFieldNumber, GraphProto::kNodeFieldNumber,
       GraphProto::kOutputFieldNumber, GraphProto::kValueInfoFieldNumber});
  if (to.name().empty())
    to.set_name("graph");
  decltype(visible)::ScopeTy visibleHere(visible);
  Scope scope;
  for (InputOp input : block.getOps<InputOp>())
    nameValue(input, input.getLabel(), scope);
  for (InitializerOp initializer : block.getOps<InitializerOp>()) {
    nameValue(initializer, initializer.getLabel(), scope);
    exportInitializer(initializer, to);
  }
  exportInputs(block, from, to);

  // An output's name goes to its value, which may now be a cast's.
  for (OutputOp output : block.getOps<OutputOp>()) {
    Value value = output.getValue();
    if (!visible.count(output.getLabel()) &&
        scope.reserved.insert(output.getLabel()).second &&
        value.getParentBlock() == &block)
      names.try_emplace(value, output.getLabel());
  }
  for (NodeOp node : block.getOps<NodeOp>())
    exportNode(node, *to.add_node(), scope);
  for (OutputOp output : block.getOps<OutputOp>())
    exportOutput(output, to, scope);
  for (const ValueInfoProto &declaration : from.value_info())
    if (Value value = visible.lookup(declaration.name()))
      declare(declaration, value, *to.add_value_info());
}

ExportedModel demi::exportModel(ModuleOp module, const Origins &origins) {
  return Exporter(module, origins).run().serialize();
}

void demi::exportModel(ModuleOp module, const Origins &origins,
                       const std::filesystem::path &destination) {
  Exporter(module, origins)
      .run()
      .write(destination, Draft::SideFile::AsInSource);
}

static bool hasMark(const GraphProto &graph) {
  return llvm::any_of(graph.node(), [](const NodeProto &node) {
    return node.doc_string() == addedMark ||
           node.doc_string() == narrowedMark ||
           llvm::any_of(node.attribute(), [](const auto &attribute) {
             return hasMark(attribute.g());
           });
  });
}

bool demi::isConverted(const Model &model) {
  return hasMark(model.impl().proto.graph());
}
