//===- OrtBackward.cpp - ONNX Runtime's backward graphs -------------------===//
//
// Most of one is ordinary ops. The rest are named `XGrad`: each is the
// derivative of an `X` node, and reads some of that node's inputs and outputs.
// Finding that node lets demi's own gradient rules stand in for all of them.
// The gradient by a value `v` is named `v_grad`.
//
//===----------------------------------------------------------------------===//

#include "compiler/onnx/Structure.h"
#include "compiler/training/OrtGraphs.h"
#include "passes/TrainingStep.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/StringSwitch.h"

using namespace demi;
using llvm::StringRef;
using onnx::NodeProto;

static constexpr llvm::StringLiteral gradientSuffix = "_grad";

/// The op that a gradient op is the derivative of, or nothing.
static StringRef getForwardType(const NodeProto &node) {
  StringRef type = node.op_type(), domain = getDomain(node.domain());
  if (!type.contains("Grad") || (!domain.empty() && domain != ortDomain))
    return "";
  return llvm::StringSwitch<StringRef>(type)
      .Case("BatchNormalizationGrad", "BatchNormInternal")
      .Case("BiasFastGeluGrad_dX", "FastGelu")
      .Default(type.split("Grad").first);
}

namespace {
class Backward {
public:
  explicit Backward(onnx::GraphProto &graph) : graph(graph), wiring(graph) {}

  void adopt(const std::string &loss);

private:
  const NodeProto *findOwner(const NodeProto &node) const;
  bool belongsTo(const NodeProto &node, const NodeProto &forward) const;
  const NodeProto &findForward(const NodeProto &node,
                               const NodeProto *owner) const;
  bool isGradient(StringRef value) const { return owners.contains(value); }

  onnx::GraphProto &graph;
  Wiring wiring;
  /// For each value that depends on the seed, the forward node whose
  /// derivative computes it, if there is one.
  llvm::StringMap<const NodeProto *> owners;
};
} // namespace

const NodeProto *Backward::findOwner(const NodeProto &node) const {
  // This joins the gradients that come from several readers.
  if (node.op_type() == "Sum")
    return nullptr;
  StringRef gradient = *llvm::find_if(
      node.input(), [&](StringRef input) { return isGradient(input); });
  StringRef value = gradient;
  const NodeProto *maker =
      value.consume_back(gradientSuffix) ? wiring.getMaker(value) : nullptr;
  return maker ? maker : owners.lookup(gradient);
}

/// Whether a gradient op reads, and sets, only what `forward` has.
bool Backward::belongsTo(const NodeProto &node,
                         const NodeProto &forward) const {
  auto isShared = [&](const std::string &value) {
    const NodeProto *maker = wiring.getMaker(value);
    if (maker && maker->op_type() == "Shape" && maker->input_size() == 1 &&
        llvm::is_contained(forward.input(), maker->input(0)))
      return true;
    // A shape that was known has become an initializer of the backward node's.
    return value.empty() || isGradient(value) ||
           (!maker && StringRef(value).contains(step::backwardInfix)) ||
           llvm::is_contained(forward.input(), value) ||
           llvm::is_contained(forward.output(), value);
  };
  auto agrees = [&](const onnx::AttributeProto &attribute) {
    const onnx::AttributeProto *other =
        findAttribute(forward, attribute.name());
    return !other ||
           (other->i() == attribute.i() && other->f() == attribute.f() &&
            other->s() == attribute.s() &&
            llvm::equal(other->ints(), attribute.ints()));
  };
  return forward.op_type() == getForwardType(node) &&
         !forward.output().empty() && llvm::all_of(node.input(), isShared) &&
         llvm::all_of(node.attribute(), agrees);
}

const NodeProto &Backward::findForward(const NodeProto &node,
                                       const NodeProto *owner) const {
  if (owner && belongsTo(node, *owner))
    return *owner;
  auto fits = [&](const NodeProto &other) { return belongsTo(node, other); };
  if (llvm::count_if(graph.node(), fits) != 1)
    throw Error("node " + quoted(getNodeName(node)) + " (" +
                escaped(node.op_type()) + ") is not the gradient of any one " +
                escaped(getForwardType(node)) +
                " node\nnote: train the forward model that the artifacts were "
                "made of");
  return *llvm::find_if(graph.node(), fits);
}

void Backward::adopt(const std::string &loss) {
  const std::string seed = loss + gradientSuffix.str(), scaled = "demi::seed";
  if (!wiring.defines(seed))
    throw Error("the backward graph does not start from " + quoted(seed) +
                ", the gradient by the first output");
  owners[seed] = nullptr;
  for (NodeProto &node : *graph.mutable_node()) {
    auto gradients = llvm::filter_to_vector(
        node.input(), [&](StringRef input) { return isGradient(input); });
    if (gradients.empty() || node.op_type() == "Shape" ||
        node.op_type() == "Size")
      continue;
    const NodeProto *owner = findOwner(node);
    if (!getForwardType(node).empty() && gradients.size() == 1) {
      owner = &findForward(node, owner);
      node.clear_input();
      node.add_input(gradients.front());
      node.add_input(owner->output(0));
      node.clear_attribute();
      node.set_domain(step::domain.str());
      node.set_op_type(step::pullBack.str());
    }
    for (const std::string &output : node.output())
      if (!output.empty())
        owners[output] = owner;
    llvm::replace(*node.mutable_input(), seed, scaled);
    if (!owner)
      continue;
    std::string prefix = getNodeName(*owner) + step::backwardInfix.str();
    auto [front, back] =
        StringRef(getNodeName(node)).rsplit(step::backwardInfix);
    node.set_name(prefix + (back.empty() ? front : back).str());
  }
  addStepNode(graph, step::seed, scaled, {seed}, {scaled});
}

void demi::adoptBackward(onnx::GraphProto &graph, const std::string &loss) {
  Backward(graph).adopt(loss);
}
