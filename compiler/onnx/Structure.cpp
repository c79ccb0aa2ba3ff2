//===- Structure.cpp - How a model's nodes fit together -------------------===//

#include "compiler/onnx/Structure.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <onnx/defs/schema.h>

#include <queue>

using namespace demi;
using llvm::formatv;
using llvm::StringRef;
using onnx::NodeProto;

/// With functions inlined, which can multiply a small file without end.
static constexpr int64_t maxNodes = 1'000'000;
static constexpr int oldestOpset = 7;

StringRef demi::getDomain(const std::string &spelling) {
  return spelling == "ai.onnx" ? StringRef("") : spelling;
}

const std::string &demi::getNodeName(const NodeProto &node) {
  if (node.name().empty())
    for (const std::string &output : node.output())
      if (!output.empty())
        return output;
  return node.name();
}

Opsets demi::getOpsets(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports,
    Opsets outer) {
  for (const auto &opset : imports)
    outer[getDomain(opset.domain())] = opset.version();
  return outer;
}

static std::string describe(const NodeProto &node) {
  return "node " + quoted(getNodeName(node)) + " (" + escaped(node.op_type()) +
         ")";
}

static void checkArity(const NodeProto &node, const char *noun, int count,
                       int least, int most) {
  if (count >= least && count <= most)
    return;
  std::string expected = least == most   ? std::to_string(least)
                         : count < least ? "at least " + std::to_string(least)
                                         : "at most " + std::to_string(most);
  throw Error(formatv("{0} has {1} {2}{3}, but this op takes {4}",
                      describe(node), count, noun, count == 1 ? "" : "s",
                      expected)
                  .str());
}

/// Unknown ops pass: whether they matter is for later stages to say.
static void checkSchema(const NodeProto &node, const Opsets &opsets) {
  std::string domain = getDomain(node.domain()).str();
  auto opset = opsets.find(domain);
  if (opset == opsets.end())
    throw Error(describe(node) + " is in the domain " +
                quoted(domain.empty() ? "ai.onnx" : domain) +
                ", for which the model imports no opset");
  auto findSchema = [&](int64_t version) {
    return onnx::OpSchemaRegistry::Schema(
        node.op_type(),
        static_cast<int>(std::clamp<int64_t>(version, 0, INT_MAX)), domain);
  };
  const onnx::OpSchema *schema = findSchema(opset->second);
  if (domain.empty() && opset->second < oldestOpset &&
      schema != findSchema(oldestOpset))
    throw Error(
        formatv("{0} is of opset {1}, and the oldest that demi reads is {2}\n"
                "note: export the model again, or upgrade it with "
                "onnx.version_converter",
                describe(node), opset->second, oldestOpset)
            .str());
  if (!schema && domain.empty() && findSchema(INT_MAX))
    throw Error(
        formatv("{0} does not exist yet in opset {1}, which the model imports",
                describe(node), opset->second)
            .str());
  if (!schema)
    return;

  checkArity(node, "input", node.input_size(), schema->min_input(),
             schema->max_input());
  checkArity(node, "output", node.output_size(), schema->min_output(),
             schema->max_output());
  // `Verify` refuses a deprecated op for that alone, but runtimes load them.
  if (schema->deprecated())
    return;
  try {
    schema->Verify(node);
  } catch (const std::exception &error) {
    throw Error(formatv("{0} breaks a rule of opset {1}: {2}", describe(node),
                        opset->second, escaped(error.what()))
                    .str());
  }
}

namespace {
/// What the surroundings of a graph or a function need to know of it.
struct Summary {
  /// The values that it takes from outside, each with one of its readers. An
  /// output has none.
  llvm::MapVector<StringRef, const NodeProto *> captures;
  int64_t nodes = 0;
  int depth = 0;
};
/// For each node of a list, the nodes whose outputs it reads.
using Dependencies = std::vector<llvm::SmallVector<int, 2>>;
} // namespace

/// `waiting` is not zero for the nodes that sorting could not place.
[[noreturn]] static void reportCycle(const NodeList &nodes,
                                     const Dependencies &sources,
                                     const std::vector<int> &waiting) {
  auto isStuck = [&](int node) { return waiting[node] > 0; };
  auto next = [&](int node) { return *llvm::find_if(sources[node], isStuck); };
  // A stuck node may only hang from a cycle; going back from it enters one.
  std::vector<bool> seen(nodes.size());
  int start = *llvm::find_if(llvm::seq(nodes.size()), isStuck);
  for (; !seen[start]; start = next(start))
    seen[start] = true;
  std::string path = describe(nodes[start]);
  int node = start, length = 0;
  do {
    node = next(node);
    if (++length <= 8)
      path +=
          (length == 1 ? " reads " : ", which reads ") + describe(nodes[node]);
  } while (node != start);
  throw Error("the graph has a cycle: " + path +
              (length > 8 ? ", and so on" : ""));
}

static std::vector<const NodeProto *> sortNodes(const NodeList &nodes,
                                                const Dependencies &sources) {
  Dependencies readers(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int node : llvm::seq(nodes.size())) {
    waiting[node] = static_cast<int>(sources[node].size());
    for (int source : sources[node])
      readers[source].push_back(node);
    if (waiting[node] == 0)
      ready.push(node);
  }
  std::vector<const NodeProto *> order;
  while (!ready.empty()) {
    int node = ready.top();
    ready.pop();
    order.push_back(&nodes[node]);
    for (int reader : readers[node])
      if (--waiting[reader] == 0)
        ready.push(reader);
  }
  if (std::ssize(order) != nodes.size())
    reportCycle(nodes, sources, waiting);
  return order;
}

static void checkClosed(const Summary &summary) {
  if (summary.captures.empty())
    return;
  auto [name, reader] = summary.captures.front();
  throw Error((reader
                   ? describe(*reader) + " reads " + quoted(name) + ", which is"
                   : "the output " + quoted(name) + " is") +
              " never made: no node, input or initializer has that name");
}

static void checkNesting(int depth) {
  if (depth > maxNesting)
    throw Error(
        formatv("subgraphs and functions nest deeper than the limit of {0}",
                maxNesting)
            .str());
}

class Structure::Checker {
public:
  explicit Checker(Structure &structure) : structure(structure) {}

  Summary checkGraph(const onnx::GraphProto &graph, const Opsets &opsets,
                     int depth) {
    Makers makers;
    for (const auto &tensor : graph.initializer())
      define(makers, tensor.name(), "an initializer");
    for (const auto &tensor : graph.sparse_initializer())
      define(makers, tensor.values().name(), "an initializer");
    // Weights may be listed as inputs too.
    Makers inputs;
    for (const auto &input : graph.input())
      define(inputs, input.name(), "an input");
    makers.insert(inputs.begin(), inputs.end());

    llvm::SmallVector<StringRef> outputs;
    for (const auto &output : graph.output())
      outputs.push_back(output.name());
    return checkBody(graph.node(), makers, outputs, opsets, depth);
  }

private:
  /// For each name, a node's position, or else what gives the value.
  struct Maker {
    int node = -1;
    const char *other = nullptr;
  };
  using Makers = llvm::DenseMap<StringRef, Maker>;

  static void define(Makers &makers, StringRef name, const char *what) {
    if (!makers.insert({name, {.other = what}}).second)
      throw Error("the value " + quoted(name) +
                  " is made twice, each time as " + what);
  }

  Summary checkBody(const NodeList &nodes, Makers &makers,
                    llvm::ArrayRef<StringRef> outputs, const Opsets &opsets,
                    int depth) {
    checkNesting(depth);
    for (int i : llvm::seq(nodes.size()))
      for (const std::string &output : nodes[i].output()) {
        if (output.empty())
          continue;
        auto [first, isNew] = makers.insert({output, {.node = i}});
        if (!isNew)
          throw Error("the value " + quoted(output) + " is made twice: by " +
                      (first->second.other
                           ? first->second.other
                           : describe(nodes[first->second.node])) +
                      " and by " + describe(nodes[i]));
      }

    Summary summary;
    Dependencies sources(nodes.size());
    for (int i : llvm::seq(nodes.size())) {
      Summary inner = checkNode(nodes[i], opsets, depth);
      for (auto [name, reader] : inner.captures) {
        auto maker = makers.find(name);
        if (maker == makers.end())
          summary.captures.insert({name, reader});
        else if (!maker->second.other)
          sources[i].push_back(maker->second.node);
      }
      summary.depth = std::max(summary.depth, inner.depth);
      summary.nodes += inner.nodes;
      if (summary.nodes > maxNodes)
        throw Error(formatv("with its functions inlined, the graph is past the "
                            "limit of {0} nodes",
                            maxNodes)
                        .str());
    }
    for (StringRef output : outputs)
      if (!makers.contains(output))
        summary.captures.insert({output, nullptr});
    structure.orders[&nodes] = sortNodes(nodes, sources);
    return summary;
  }

  Summary checkNode(const NodeProto &node, const Opsets &opsets, int depth) {
    Summary summary;
    summary.nodes = 1;
    auto include = [&](const Summary &inner) {
      for (const auto &capture : inner.captures)
        summary.captures.insert(capture);
      summary.nodes += inner.nodes;
      summary.depth = std::max(summary.depth, inner.depth + 1);
    };
    for (const std::string &input : node.input())
      if (!input.empty())
        summary.captures.insert({input, &node});
    for (const auto &attribute : node.attribute())
      if (attribute.has_g())
        include(checkGraph(attribute.g(), opsets, depth + 1));

    if (const onnx::FunctionProto *callee = structure.getCallee(node)) {
      checkArity(node, "input", node.input_size(), 0, callee->input_size());
      checkArity(node, "output", node.output_size(), 0, callee->output_size());
      include(checkFunction(*callee, opsets, depth + 1));
    } else {
      checkSchema(node, opsets);
    }
    checkNesting(summary.depth);
    return summary;
  }

  const Summary &checkFunction(const onnx::FunctionProto &function,
                               const Opsets &outer, int depth) {
    auto [entry, isNew] = summaries.try_emplace(&function);
    std::optional<Summary> &summary = entry->second;
    if (summary)
      return *summary;
    if (!isNew)
      throw Error(formatv("the function {0} is recursive, so inlining it would "
                          "pass the limit of {1} levels",
                          quoted(function.name()), maxNesting)
                      .str());
    Makers makers;
    for (const std::string &input : function.input())
      define(makers, input, "an input");
    summary = checkBody(function.node(), makers,
                        llvm::to_vector_of<StringRef>(function.output()),
                        getOpsets(function.opset_import(), outer), depth);
    checkClosed(*summary);
    return *summary;
  }

  Structure &structure;
  /// Absent while the function is being checked.
  std::map<const onnx::FunctionProto *, std::optional<Summary>> summaries;
};

const onnx::FunctionProto *Structure::getCallee(const NodeProto &node) const {
  auto found = functions.find(
      {getDomain(node.domain()), node.op_type(), node.overload()});
  return found == functions.end() ? nullptr : found->second;
}

void Structure::check(const onnx::ModelProto &model) {
  for (const auto &function : model.functions())
    functions[{getDomain(function.domain()), function.name(),
               function.overload()}] = &function;
  checkClosed(Checker(*this).checkGraph(model.graph(),
                                        getOpsets(model.opset_import()), 0));
}
