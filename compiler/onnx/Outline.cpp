//===- Outline.cpp - A model's nodes, as people know them -----------------===//

#include "compiler/onnx/Outline.h"

#include "compiler/onnx/ModelImpl.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Values.h"

#include "llvm/ADT/StringExtras.h"

#include <onnx/defs/schema.h>

#include <cmath>
#include <set>

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

/// Where PyTorch's dynamo exporter lists the modules around a node, and then
/// the node: "['', 'blocks.0', 'blocks.0.fc', 'linear']".
static constexpr StringLiteral scopesKey = "pkg.torch.onnx.name_scopes";
/// Modules below this depth count as part of their parent.
static constexpr size_t mostLevels = 16;

/// Visits the nodes in subgraphs and in called functions too, each with the
/// name that it has once it is imported.
static void
forEachNode(const Model::Impl &model, const NodeList &nodes,
            const std::string &prefix,
            function_ref<void(const onnx::NodeProto &, StringRef)> visit) {
  for (const onnx::NodeProto &node : nodes) {
    std::string name = prefix + getNodeName(node);
    visit(node, name);
    if (const onnx::FunctionProto *callee = model.structure.getCallee(node)) {
      forEachNode(model, callee->node(), name + "/", visit);
      continue;
    }
    for (const onnx::AttributeProto &attribute : node.attribute())
      if (attribute.has_g())
        forEachNode(model, attribute.g().node(), prefix, visit);
  }
}

/// Splits at slashes, or else at the dots that no index follows.
static SmallVector<StringRef> splitPath(StringRef path) {
  SmallVector<StringRef> parts;
  if (path.contains('/')) {
    path.split(parts, '/', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
    return parts;
  }
  for (StringRef part : llvm::split(path, '.')) {
    if (!parts.empty() && llvm::all_of(part, llvm::isDigit))
      parts.back() = {parts.back().data(),
                      parts.back().size() + 1 + part.size()};
    else if (!part.empty())
      parts.push_back(part);
  }
  return parts;
}

static std::string joinPath(ArrayRef<StringRef> parts) {
  return llvm::join(parts.take_front(mostLevels), "/");
}

static std::string getModuleFromName(StringRef name) {
  SmallVector<StringRef> parts = splitPath(name);
  return parts.empty() ? "" : joinPath(ArrayRef(parts).drop_back());
}

llvm::StringMap<std::string> demi::findRecordedModules(const Model &model) {
  llvm::StringMap<std::string> modules;
  forEachNode(model.impl(), model.impl().proto.graph().node(), "",
              [&](const onnx::NodeProto &node, StringRef name) {
                for (const auto &entry : node.metadata_props()) {
                  if (entry.key() != scopesKey)
                    continue;
                  StringRef outer =
                      StringRef(entry.value()).rsplit("', '").first;
                  modules[name] =
                      joinPath(splitPath(outer.rsplit('\'').second));
                }
              });
  return modules;
}

static void assignModules(const Model &model,
                          std::vector<Report::Node> &nodes) {
  llvm::StringMap<std::string> recorded = findRecordedModules(model);
  std::vector<bool> isHomeless;
  for (Report::Node &node : nodes) {
    auto found = recorded.find(node.name);
    node.module =
        found != recorded.end() ? found->second : getModuleFromName(node.name);
    isHomeless.push_back(found == recorded.end() &&
                         !node.name.starts_with('/') && node.module.empty());
  }
  // Exporters add nodes of their own, which belong with their first reader.
  for (const Report::Node &reader : llvm::reverse(nodes))
    for (int64_t input : reader.inputs)
      if (isHomeless[input])
        nodes[input].module = reader.module;
}

/// The numbers among an attribute's magnitudes, which are NaN where none is.
static SmallVector<double> getMagnitudes(NodeOp op, StringRef name) {
  SmallVector<double> values;
  if (auto array = op->getAttrOfType<DenseF32ArrayAttr>(name))
    llvm::append_range(values, array.asArrayRef());
  llvm::erase_if(values, [](double value) { return !std::isfinite(value); });
  return values;
}

static void readRange(NodeOp op, Report::Node &node) {
  for (double value : getMagnitudes(op, attr::observed))
    node.largest = std::max(value, node.largest.value_or(value));
  for (double value : getMagnitudes(op, attr::observedSmallest))
    if (value > 0)
      node.smallest = std::min(value, node.smallest.value_or(value));
}

/// The element types of a node's operands and results; null where not known.
static SmallVector<Type> getElementTypes(NodeOp op) {
  SmallVector<Type> types;
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (!isOmitted(value))
      types.push_back(getKnownElementType(value));
  return types;
}

static bool isReadAsHalf(OpOperand &use) {
  Operation *reader = use.getOwner();
  return reader->hasAttr(attr::half) &&
         reader->getAttrOfType<DenseBoolArrayAttr>(
             attr::narrows)[use.getOperandNumber()];
}

static void readPlan(NodeOp op, StringRef half, Report::Node &node) {
  auto get = [&](StringRef name) {
    auto text = op->getAttrOfType<StringAttr>(name);
    return text ? text.str() : "";
  };
  auto settle = [&](StringRef precision, StringRef reason) {
    node.precision = precision;
    node.basis = "proved";
    node.reason = reason;
  };
  node.precision = op->hasAttr(attr::half) ? half : "fp32";
  node.basis = get(ir::attr::basis);
  node.reason = get(ir::attr::reason);

  SmallVector<Type> types = getElementTypes(op);
  node.hasFloats = !isStandard(op, "Shape") && !isStandard(op, "Size") &&
                   llvm::any_of(types, [](Type type) {
                     return !type || isa<FloatType>(type);
                   });
  auto has = [&](auto isWanted) { return llvm::any_of(types, isWanted); };

  bool isConstant = isStandard(op, "Constant");
  if (!node.hasFloats && get(ir::attr::pin) != "fp32")
    return settle("fp32", "it computes no floats");
  if (isConstant && !op->use_empty() &&
      llvm::all_of(op->getUses(), isReadAsHalf))
    return settle(half, "a constant that only half-precision nodes read");
  if (!node.reason.empty())
    return;
  if (has(llvm::IsaAndPresentPred<Float16Type, BFloat16Type>))
    return settle(has(llvm::IsaAndPresentPred<Float16Type>) ? "fp16" : "bf16",
                  "the model has it in half precision already");
  settle("fp32", isConstant ? "a constant that is read in FP32"
                            : "it is left as the model has it");
}

std::vector<Report::Node> demi::outlineNodes(const Model &model,
                                             ModuleOp module, StringRef half) {
  std::vector<Report::Node> nodes;
  DenseMap<Operation *, int64_t> indices;
  module.walk<WalkOrder::PreOrder>([&](NodeOp op) {
    SmallVector<int64_t> inputs;
    for (Value input : op.getInputs()) {
      Operation *producer = input.getDefiningOp();
      // A subgraph's inputs come from the node around it.
      if (isa<InputOp>(producer))
        producer = producer->getParentOp();
      if (auto found = indices.find(producer); found != indices.end())
        inputs.push_back(found->second);
    }
    auto source = ir::SourceNode::at(op.getLoc());
    if (!source) {
      // Edges pass through the nodes that demi adds.
      if (!inputs.empty())
        indices[op] = inputs.front();
      return;
    }
    indices[op] = std::ssize(nodes);
    Report::Node &node = nodes.emplace_back();
    node.name = source.name.str();
    node.op = source.op.str();
    readRange(op, node);
    readPlan(op, half, node);
    // A node reads whatever its subgraphs take from around it.
    for (NodeOp reader = op; reader; reader = reader->getParentOfType<NodeOp>())
      for (int64_t index = indices.lookup(reader); int64_t input : inputs)
        if (input < index)
          nodes[index].inputs.push_back(input);
  });
  for (Report::Node &node : nodes) {
    llvm::sort(node.inputs);
    node.inputs.erase(llvm::unique(node.inputs), node.inputs.end());
  }
  assignModules(model, nodes);
  return nodes;
}

std::vector<FunctionCall> demi::listFunctionCalls(const Model &model) {
  const Model::Impl &impl = model.impl();
  std::vector<FunctionCall> calls;
  forEachNode(impl, impl.proto.graph().node(), "",
              [&](const onnx::NodeProto &node, StringRef name) {
                if (impl.structure.getCallee(node))
                  calls.push_back({name.str(), node.domain(), node.op_type()});
              });
  return calls;
}

std::vector<std::string> demi::listStandardOps() {
  std::set<std::string> names;
  for (const onnx::OpSchema &schema : onnx::OpSchemaRegistry::get_all_schemas())
    names.insert(schema.Name());
  return {names.begin(), names.end()};
}
