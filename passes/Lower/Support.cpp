//===- Support.cpp - Which ops demi can compile ---------------------------===//

#include "passes/Lower/Support.h"

#include "dialects/demi/Annotations.h"
#include "passes/Lower/Rules.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/JSON.h"

#include <onnx/defs/schema.h>

using namespace mlir;
using namespace demi::onnx_ir;

namespace demi::lower {

/// How many nodes or weights a message names, of each kind.
static constexpr size_t maxNamed = 5;

std::string listNames(ArrayRef<StringRef> names) {
  std::string text =
      llvm::join(llvm::map_to_vector(names.take_front(maxNamed), quoted), ", ");
  if (names.size() > maxNamed)
    text += llvm::formatv(" and {0} more", names.size() - maxNamed);
  return text;
}

/// The last opset up to `opset` that changed an op, or 0 if ONNX does not
/// define the op by then.
static int64_t findSchemaVersion(OpName op, int64_t opset) {
  const onnx::OpSchema *schema = onnx::OpSchemaRegistry::Schema(
      op.type.str(), static_cast<int>(std::clamp<int64_t>(opset, 0, INT_MAX)),
      op.domain.str());
  return schema ? schema->SinceVersion() : 0;
}

/// What stands in for an op whose output's shape depends on the data.
static StringRef findStaticForm(StringRef type) {
  return llvm::StringSwitch<StringRef>(type)
      .Cases("NonZero", "Compress",
             "keep every element and mask with Where; in a mixture of "
             "experts, run each expert on all tokens and weigh the results")
      .Cases("Unique", "NonMaxSuppression",
             "move it out of the model, to before or after it")
      .Default("");
}

/// Nothing for a supported node, and else what to say after its name.
static std::optional<std::string> findObstacle(NodeOp node,
                                               const Rules &rules) {
  OpName op(node.getDomain().value_or(""), node.getOpType());
  if (const Rule *rule = rules.find(node)) {
    int64_t version = findSchemaVersion(op, getOpset(node));
    if (version <= rule->newestSchema)
      return std::nullopt;
    return llvm::formatv(": opset {0} changed the op, and demi knows it as of "
                         "opset {1}; export with an opset below {0}",
                         version, rule->newestSchema);
  }
  StringRef wayOut = op.domain.empty() ? findStaticForm(op.type) : "";
  if (wayOut.empty())
    return "";
  return ": the shape of its output depends on the data, so it cannot be "
         "compiled ahead of time; " +
         wayOut.str();
}

LogicalResult checkSupport(GraphOp graph) {
  return checkSupport(graph, Rules::get());
}

LogicalResult checkSupport(GraphOp graph, const Rules &rules) {
  struct Group {
    std::string obstacle;
    SmallVector<StringRef> nodes;
  };
  DenseSet<Value> live = findLiveValues(graph);
  llvm::MapVector<std::pair<StringRef, StringRef>, Group> unsupported;
  graph.walk<WalkOrder::PreOrder>([&](NodeOp node) {
    std::optional<std::string> obstacle =
        isLive(node, live) ? findObstacle(node, rules) : std::nullopt;
    if (!obstacle)
      return;
    Group &group =
        unsupported[{node.getDomain().value_or(""), node.getOpType()}];
    group.obstacle = *obstacle;
    auto source = ir::SourceNode::at(node.getLoc());
    group.nodes.push_back(source ? source.name.getValue() : "");
  });
  if (unsupported.empty())
    return success();

  InFlightDiagnostic error = emitError(graph.getLoc());
  error << "the model has " << unsupported.size() << " unsupported op"
        << (unsupported.size() > 1 ? "s:" : ":");
  for (const auto &[op, group] : unsupported) {
    auto [domain, type] = op;
    error << "\n  " << escaped(domain) << (domain.empty() ? "" : ".")
          << escaped(type)
          << (group.nodes.size() > 1 ? " at nodes " : " at node ")
          << listNames(group.nodes) << group.obstacle;
  }
  error.attachNote() << "write those parts of the model with the ops that "
                        "docs/ops.md lists";
  return error;
}

void printSupportedOps(raw_ostream &stream) {
  llvm::json::Array ops;
  for (const auto &[name, rule] : Rules::get().getTable()) {
    if (rule.family.empty())
      continue;
    OpName op(name.first, name.second);
    llvm::json::Array schemas;
    for (int64_t opset : llvm::seq_inclusive<int64_t>(1, rule.newestSchema))
      if (findSchemaVersion(op, opset) == opset)
        schemas.push_back(opset);
    ops.push_back(llvm::json::Object{{"domain", op.domain},
                                     {"type", op.type},
                                     {"family", rule.family},
                                     {"schemas", std::move(schemas)},
                                     {"limit", rule.limit}});
  }
  stream << llvm::json::Value(std::move(ops)) << "\n";
}

} // namespace demi::lower
