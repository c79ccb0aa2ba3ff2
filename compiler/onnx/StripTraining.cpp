//===- StripTraining.cpp - A model as it is deployed ----------------------===//

#include "compiler/onnx/StripTraining.h"

#include "compiler/onnx/Draft.h"
#include "compiler/onnx/ModelImpl.h"
#include "compiler/onnx/StochasticDepth.h"

#include "llvm/ADT/StringSet.h"

using namespace demi;
using google::protobuf::RepeatedPtrField;
using llvm::StringSet;
using onnx::AttributeProto, onnx::GraphProto, onnx::NodeProto;

/// The value that stands in for each one that is gone.
using Aliases = llvm::StringMap<std::string>;

static void forEachSubgraph(NodeProto &node,
                            llvm::function_ref<void(GraphProto &)> visit) {
  for (AttributeProto &attribute : *node.mutable_attribute()) {
    if (attribute.has_g())
      visit(*attribute.mutable_g());
    llvm::for_each(*attribute.mutable_graphs(), visit);
  }
}

static StringSet<> findDefined(const GraphProto &graph) {
  StringSet<> names;
  for (const onnx::ValueInfoProto &input : graph.input())
    names.insert(input.name());
  for (const onnx::TensorProto &tensor : graph.initializer())
    names.insert(tensor.name());
  for (const NodeProto &node : graph.node())
    names.insert_range(node.output());
  return names;
}

/// Visits each name that the nodes read, or that their subgraphs read from
/// outside.
static void forEachRead(NodeList &nodes,
                        llvm::function_ref<void(std::string &)> visit) {
  for (NodeProto &node : nodes) {
    llvm::for_each(*node.mutable_input(), visit);
    forEachSubgraph(node, [&](GraphProto &graph) {
      auto visitOuter = [&, own = findDefined(graph)](std::string &name) {
        if (!own.contains(name))
          visit(name);
      };
      forEachRead(*graph.mutable_node(), visitOuter);
      for (onnx::ValueInfoProto &output : *graph.mutable_output())
        visitOuter(*output.mutable_name());
    });
  }
}

static StringSet<> findNeeded(NodeList &nodes, StringSet<> outputs) {
  forEachRead(nodes, [&](std::string &name) { outputs.insert(name); });
  outputs.erase("");
  return outputs;
}

/// Moves the elements that `leaves` picks. None changes its address, by which a
/// draft knows its tensors.
template <typename T, typename Predicate>
static void moveIf(RepeatedPtrField<T> &from, RepeatedPtrField<T> &to,
                   Predicate leaves) {
  std::vector<T *> elements(from.size());
  from.ExtractSubrange(0, from.size(), elements.data());
  for (T *element : elements)
    (leaves(*element) ? to : from).AddAllocated(element);
}

template <typename T, typename Predicate>
static void eraseIf(RepeatedPtrField<T> &elements, Predicate leaves) {
  RepeatedPtrField<T> erased;
  moveIf(elements, erased, leaves);
}

static NodeProto &addNode(NodeList &nodes, const char *op,
                          llvm::ArrayRef<std::string> inputs,
                          const std::string &output) {
  NodeProto &node = *nodes.Add();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(output);
  return node;
}

/// The mask of a dropout that keeps all of `x`.
static void addFullMask(NodeList &nodes, const std::string &x,
                        const std::string &mask, int64_t opset) {
  std::string partial = mask + "/for_inference";
  // It then has the type of `x`.
  if (opset < 10) {
    addNode(nodes, "Sub", {x, x}, partial);
    addNode(nodes, "Exp", partial, mask);
    return;
  }
  addNode(nodes, "Shape", x, partial);
  AttributeProto &value =
      *addNode(nodes, "ConstantOfShape", partial, mask).add_attribute();
  value.set_name("value");
  value.set_type(AttributeProto::TENSOR);
  value.mutable_t()->set_data_type(onnx::TensorProto::BOOL);
  value.mutable_t()->add_dims(1);
  value.mutable_t()->add_int32_data(1);
}

static void useRunningStatistics(NodeProto &norm, int64_t opset) {
  norm.mutable_output()->DeleteSubrange(1, norm.output_size() - 1);
  eraseIf(*norm.mutable_attribute(), [](const AttributeProto &attribute) {
    return attribute.name() == "training_mode" || attribute.name() == "is_test";
  });
  if (opset >= 7)
    return;
  AttributeProto &isTest = *norm.add_attribute();
  isTest.set_name("is_test");
  isTest.set_type(AttributeProto::INT);
  isTest.set_i(1);
}

namespace {
class Stripper {
public:
  explicit Stripper(const Draft &draft) : draft(draft) {}

  /// Both return the names that removed nodes read or wrote, and that nothing
  /// reads any more.
  StringSet<> strip(GraphProto &graph, int64_t opset);
  StringSet<>
  strip(NodeList &nodes, const StringSet<> &outputs, int64_t opset,
        llvm::ArrayRef<const onnx::TensorProto *> initializers = {});

  /// What has been removed, and may hold tensors.
  onnx::ModelProto discarded;
  /// A node that stays, and draws random numbers.
  std::optional<std::string> draw;

private:
  void rewrite(NodeList &nodes, const StringSet<> &outputs, int64_t opset,
               const StochasticDepthFinder &depth, StringSet<> &released);
  void sweep(NodeList &nodes, const StringSet<> &outputs,
             StringSet<> &released);

  const Draft &draft;
};
} // namespace

void Stripper::rewrite(NodeList &nodes, const StringSet<> &outputs,
                       int64_t opset, const StochasticDepthFinder &depth,
                       StringSet<> &released) {
  StringSet<> needed = findNeeded(nodes, outputs);
  Aliases aliases;
  auto replace = [&](const std::string &name, const std::string &value) {
    if (outputs.contains(name))
      addNode(nodes, "Identity", value, name);
    else if (!name.empty())
      aliases[name] = value;
  };

  std::vector<NodeProto *> original(nodes.size());
  nodes.ExtractSubrange(0, nodes.size(), original.data());
  for (NodeProto *node : original) {
    bool isOnnx = getDomain(node->domain()).empty();
    bool isDropout = isOnnx && node->op_type() == "Dropout";
    if (const std::string *x =
            isDropout ? &node->input(0) : depth.findInput(*node)) {
      discarded.mutable_graph()->mutable_node()->AddAllocated(node);
      released.insert_range(node->input());
      released.insert_range(node->output());
      replace(node->output(0), *x);
      if (node->output_size() > 1 && needed.contains(node->output(1)))
        addFullMask(nodes, *x, node->output(1), opset);
      continue;
    }
    nodes.AddAllocated(node);
    if (isOnnx && node->op_type() == "BatchNormalization") {
      // The extra outputs are means and variances by turns.
      for (int i = 1; i < node->output_size(); ++i)
        replace(node->output(i), node->input(i % 2 ? 3 : 4));
      released.insert_range(llvm::drop_begin(node->output()));
      useRunningStatistics(*node, opset);
    }
    forEachSubgraph(*node, [&](GraphProto &graph) {
      released.insert_range(strip(graph, opset).keys());
    });
  }
  forEachRead(nodes, [&](std::string &name) {
    while (aliases.contains(name))
      name = aliases[name];
  });
}

/// Nodes that the source model left unused stay, as do those that only they
/// use.
void Stripper::sweep(NodeList &nodes, const StringSet<> &outputs,
                     StringSet<> &released) {
  StringSet<> needed;
  for (int before = -1; before != nodes.size();) {
    before = nodes.size();
    needed = findNeeded(nodes, outputs);
    auto anyOutputIn = [](const NodeProto &node, const StringSet<> &names) {
      return llvm::any_of(node.output(), [&](const std::string &name) {
        return !name.empty() && names.contains(name);
      });
    };
    moveIf(nodes, *discarded.mutable_graph()->mutable_node(),
           [&](const NodeProto &node) {
             if (!anyOutputIn(node, released) || anyOutputIn(node, needed))
               return false;
             released.insert_range(node.input());
             released.insert_range(node.output());
             return true;
           });
  }
  for (llvm::StringRef name : needed.keys())
    released.erase(name);
}

StringSet<>
Stripper::strip(NodeList &nodes, const StringSet<> &outputs, int64_t opset,
                llvm::ArrayRef<const onnx::TensorProto *> initializers) {
  StringSet<> released;
  rewrite(nodes, outputs, opset,
          StochasticDepthFinder(draft, nodes, initializers), released);
  sweep(nodes, outputs, released);
  for (const NodeProto &node : nodes)
    if (!draw && node.output_size() > 0 &&
        (node.op_type() == "Bernoulli" || node.op_type().starts_with("Random")))
      draw = node.name().empty() ? node.output(0) : node.name();
  return released;
}

static auto isNamedIn(const StringSet<> &names) {
  return [&names](const auto &value) { return names.contains(value.name()); };
}

StringSet<> Stripper::strip(GraphProto &graph, int64_t opset) {
  StringSet<> outputs;
  for (const onnx::ValueInfoProto &output : graph.output())
    outputs.insert(output.name());
  StringSet<> released =
      strip(*graph.mutable_node(), outputs, opset,
            llvm::to_vector(llvm::make_pointer_range(graph.initializer())));
  moveIf(*graph.mutable_initializer(),
         *discarded.mutable_graph()->mutable_initializer(),
         isNamedIn(released));
  eraseIf(*graph.mutable_value_info(), isNamedIn(released));
  return released;
}

std::optional<std::string> demi::stripTraining(const Model::Impl &source,
                                               Draft &draft) {
  onnx::ModelProto &model = draft.proto;
  Stripper stripper(draft);
  stripper.discarded.mutable_training_info()->Swap(
      model.mutable_training_info());
  eraseIf(*model.mutable_opset_import(), [](const auto &opset) {
    return opset.domain() == "ai.onnx.preview.training";
  });

  Opsets opsets = getOpsets(model.opset_import());
  GraphProto &graph = *model.mutable_graph();
  // The inputs of a subgraph or a function go by position, so those stay.
  eraseIf(*graph.mutable_input(),
          isNamedIn(stripper.strip(graph, opsets.lookup(""))));
  // Nothing has checked the nodes of a function that is never called.
  auto original = source.proto.functions().begin();
  moveIf(*model.mutable_functions(), *stripper.discarded.mutable_functions(),
         [&](const onnx::FunctionProto &) {
           return !source.structure.isInUse(*original++);
         });
  for (onnx::FunctionProto &function : *model.mutable_functions()) {
    StringSet<> released =
        stripper.strip(*function.mutable_node(),
                       StringSet<>(llvm::from_range, function.output()),
                       getOpsets(function.opset_import(), opsets).lookup(""));
    eraseIf(*function.mutable_value_info(), isNamedIn(released));
  }
  forEachTensor(stripper.discarded,
                [&](onnx::TensorProto &tensor, const std::string &) {
                  draft.forget(tensor);
                });
  return stripper.draw;
}
