//===- LowerOnnx.cpp - From static graphs to functions of demi ops --------===//

#include "dialects/demi/Annotations.h"
#include "passes/Lower/Node.h"
#include "passes/Lower/Passes.h"
#include "passes/Lower/Roles.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Iterators.h"

namespace demi {
#define GEN_PASS_DEF_LOWERONNX
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::lower;
using namespace demi::onnx_ir;

/// How many nodes or weights a message names, of each kind.
static constexpr size_t maxNamed = 5;

static const Rules &getRules() {
  static const Rules rules = [] {
    Rules all;
    for (auto add :
         {addActivationRules, addAttentionRules, addElementwiseRules,
          addIndexingRules, addLossRules, addNormRules, addProductRules,
          addReductionRules, addResizeRules, addSequenceRules, addShapeRules,
          addSourceRules, addWindowRules})
      add(all);
    return all;
  }();
  return rules;
}

static std::string listNames(ArrayRef<StringRef> names) {
  std::string text =
      llvm::join(llvm::map_to_vector(names.take_front(maxNamed), quoted), ", ");
  if (names.size() > maxNamed)
    text += llvm::formatv(" and {0} more", names.size() - maxNamed);
  return text;
}

static bool isLive(Operation *op, const DenseSet<Value> &live) {
  if (isa<OutputOp>(op))
    return isa<GraphOp>(op->getParentOp()) || isLive(op->getParentOp(), live);
  return llvm::any_of(op->getResults(),
                      [&](Value result) { return live.contains(result); });
}

static DenseSet<Value> findLiveValues(GraphOp graph) {
  DenseSet<Value> live;
  graph.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
    if (isLive(op, live))
      live.insert_range(op->getOperands());
  });
  return live;
}

/// Reports all unsupported ops in one error, so that one export fixes them.
static LogicalResult checkSupport(GraphOp graph) {
  DenseSet<Value> live = findLiveValues(graph);
  llvm::MapVector<std::pair<StringRef, StringRef>, SmallVector<StringRef>>
      unsupported;
  graph.walk<WalkOrder::PreOrder>([&](NodeOp node) {
    if (!isLive(node, live) ||
        (!node.getDomain() &&
         (getRules().contains(node.getOpType()) || node.getOpType() == "If")))
      return;
    auto source = ir::SourceNode::at(node.getLoc());
    unsupported[{node.getDomain().value_or(""), node.getOpType()}].push_back(
        source ? source.name.getValue() : "");
  });
  if (unsupported.empty())
    return success();

  InFlightDiagnostic error = emitError(graph.getLoc());
  error << "the model has " << unsupported.size() << " unsupported op"
        << (unsupported.size() > 1 ? "s:" : ":");
  for (const auto &[op, nodes] : unsupported) {
    auto [domain, type] = op;
    error << "\n  " << escaped(domain) << (domain.empty() ? "" : ".")
          << escaped(type) << (nodes.size() > 1 ? " at nodes " : " at node ")
          << listNames(nodes);
    if (domain.empty() &&
        llvm::is_contained(
            {"NonZero", "Unique", "Compress", "NonMaxSuppression"}, type))
      error << ": the shape of its output depends on the data, so it cannot be "
               "compiled ahead of time";
  }
  error.attachNote() << "write those parts of the model with the ops that "
                        "docs/models.md lists";
  return error;
}

/// A variable, or null, for each initializer in the order of a walk.
using Variables = SmallVector<ir::VariableOp>;

static Variables createVariables(GraphOp graph) {
  RoleAnalysis roles(graph);
  OpBuilder b(graph);
  Variables variables;
  SmallVector<StringRef> merged;
  int64_t count = 0;
  graph.walk([&](InitializerOp initializer) {
    ir::VariableOp &variable = variables.emplace_back();
    auto declared = dyn_cast<ElementsAttr>(initializer.getValue());
    if (!declared || !isa<FloatType>(declared.getElementType()) ||
        declared.empty())
      return;
    ElementsAttr values = toComputeType(declared);
    RoleAnalysis::Verdict verdict = roles.classify(initializer, values);
    // Names in subgraphs need not be unique, so trained values could not be
    // saved.
    if (initializer->getParentOp() != graph)
      verdict = {ir::Role::Frozen, "it belongs to a subgraph"};
    if (verdict.role != ir::Role::Frozen &&
        roles.looksMerged(initializer, values))
      merged.push_back(initializer.getLabel());
    variable = b.create<ir::VariableOp>(
        initializer.getLoc(), "v" + std::to_string(count++), verdict.role,
        initializer.getLabel(), cast<RankedTensorType>(values.getType()),
        values,
        verdict.reason.empty() ? nullptr : b.getStringAttr(verdict.reason));
  });
  if (!merged.empty())
    emitWarning(graph.getLoc())
        .append("the exporter seems to have merged weights whose values were "
                "equal, which now train as one: ",
                listNames(merged))
        .attachNote()
        .append("docs/models.md has the export settings that keep every weight "
                "apart");
  return variables;
}

namespace {
class GraphLowering {
public:
  GraphLowering(GraphOp graph, const Variables &variables,
                const ir::VariableTable &table)
      : graph(graph), function(graph.getContext(), table), b(function.builder) {
    function.live = findLiveValues(graph);
    const auto *next = variables.begin();
    graph.walk([&](Operation *op) {
      function.positions.try_emplace(op, function.positions.size());
      if (isa<InitializerOp>(op) && next != variables.end())
        variableOf[op] = *next++;
    });
  }

  LogicalResult run(StringRef name) {
    b.setInsertionPoint(graph);
    target = b.create<func::FuncOp>(name, b.getFunctionType({}, {}));
    b.setInsertionPointToEnd(target.addEntryBlock());
    try {
      lowerBlock(*graph.getBody());
      finish();
      return success();
    } catch (const Refusal &refusal) {
      // The node that a refusal is about is the builder's location.
      InFlightDiagnostic error = emitError(b.getLoc())
                                 << subject << refusal.cause;
      if (!refusal.wayOut.empty())
        error.attachNote() << refusal.wayOut;
      return error;
    }
  }

private:
  /// Says what refusals are about until the next call.
  void focusOn(Operation *op, StringRef noun = "", StringRef name = "") {
    b.setLoc(op->getLoc());
    subject = noun.empty() ? "" : noun.str() + " " + quoted(name) + " ";
  }

  DictionaryAttr describeBoundary(StringAttr name, Type declared) {
    return b.getDictionaryAttr(
        {b.getNamedAttr(ir::attr::name, name),
         b.getNamedAttr(ir::attr::declaredType,
                        b.getStringAttr(getTypeName(declared)))});
  }

  static void refuseEmpty(ArrayRef<int64_t> shape) {
    if (llvm::is_contained(shape, 0))
      throw Refusal{"has the shape " + formatShape(shape) +
                        ", and a compiled program cannot hold an empty tensor",
                    ""};
  }

  void lowerBlock(Block &block) {
    for (Operation &op : block) {
      if (auto input = dyn_cast<InputOp>(op);
          input && &block == graph.getBody())
        lowerInput(input);
      else if (!isLive(&op, function.live))
        continue;
      else if (auto initializer = dyn_cast<InitializerOp>(op))
        lowerInitializer(initializer);
      else if (auto node = dyn_cast<NodeOp>(op))
        lowerNode(node);
    }
  }

  void lowerInput(InputOp input) {
    focusOn(input, "input", input.getLabel());
    auto declared = dyn_cast<RankedTensorType>(input.getDeclared());
    if (!declared || !declared.hasStaticShape())
      throw Refusal{"has no fixed shape", "run onnx-bind-shapes first"};
    Type element = getComputeType(declared.getElementType());
    if (!element)
      throw Refusal{"has the type " +
                        getTypeName(declared.getElementType()).str() +
                        ", which is not supported",
                    ""};
    checkShape(declared.getShape());
    refuseEmpty(declared.getShape());
    function.bindings[input].tensor =
        target.front().addArgument(declared.clone(element), input.getLoc());
    argumentAttrs.push_back(
        describeBoundary(input.getLabelAttr(), declared.getElementType()));
  }

  void lowerInitializer(InitializerOp initializer) {
    focusOn(initializer, "initializer", initializer.getLabel());
    if (ir::VariableOp variable = variableOf.lookup(initializer)) {
      checkShape(cast<ShapedType>(variable.getType()).getShape());
      function.bindings[initializer].tensor = b.read(variable);
    } else {
      function.bindings[initializer] =
          function.bindConstant(initializer.getValue());
    }
  }

  void lowerNode(NodeOp op) {
    focusOn(op);
    Node node(op, op.getOpset().value_or(graph.getOpset()), function);
    if (op.getOpType() == "If")
      lowerIf(op, node);
    else if (Tensor result = getRules().lookup(op.getOpType())(node))
      node.set(0, result);
    for (OpResult result : op.getResults())
      node.require(!node.wants(result.getResultNumber()) ||
                       function.bindings.contains(result),
                   "has its output {0} in use, which is not supported",
                   result.getResultNumber());
  }

  void lowerIf(NodeOp op, Node &node) {
    StringRef branch = node.knownNumber(0) != 0 ? "then_branch" : "else_branch";
    for (auto [i, body] : llvm::enumerate(op.getBodies())) {
      if (cast<StringAttr>(op.getSubgraphsAttr()[i]) != branch)
        continue;
      auto outputs = llvm::to_vector(body.getOps<OutputOp>());
      node.require(outputs.size() == node.numOutputs(),
                   "has {0} outputs, but its '{1}' has {2}", node.numOutputs(),
                   branch, outputs.size());
      lowerBlock(body.front());
      focusOn(op);
      for (auto [position, output] : llvm::enumerate(outputs))
        node.set(position, function.bindings.lookup(output.getValue()));
      return;
    }
    node.refuse("lacks its attribute '{0}'", branch);
  }

  void finish() {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> resultAttrs;
    for (OutputOp output : graph.getOps<OutputOp>()) {
      focusOn(output, "output", output.getLabel());
      Value result = function.bindings[output.getValue()].tensor;
      if (!result)
        throw Refusal{"is not a tensor of numbers or booleans", ""};
      refuseEmpty(ir::shapeOf(result));
      // A declaration may be stale, or missing.
      auto declared =
          dyn_cast<TensorType>(output.getDeclared().value_or(result.getType()));
      Type element = ir::elementTypeOf(result);
      if (declared && getComputeType(declared.getElementType()) == element)
        element = declared.getElementType();
      results.push_back(result);
      resultAttrs.push_back(describeBoundary(output.getLabelAttr(), element));
    }
    for (auto [variable, value] : function.statistics) {
      b.setLoc(value.getLoc());
      b.write(variable, value);
    }
    b.create<func::ReturnOp>(graph.getLoc(), results);
    target.setType(b.getFunctionType(target.front().getArgumentTypes(),
                                     ValueRange(results).getTypes()));
    target.setAllArgAttrs(argumentAttrs);
    target.setAllResultAttrs(resultAttrs);
    for (BlockArgument argument : target.getArguments())
      if (auto range = function.ranges.lookup(argument))
        target.setArgAttr(argument.getArgNumber(), ir::attr::range, range);

    eraseDeadOps(target.front());
    for (Operation &op : target.front())
      for (Value operand : op.getOperands())
        if (ir::sizeOf(operand) == 0) {
          focusOn(&op);
          throw Refusal{"computes with an empty tensor, of shape " +
                            formatShape(ir::shapeOf(operand)),
                        ""};
        }
  }

  GraphOp graph;
  Function function;
  ir::TensorBuilder &b;
  func::FuncOp target;
  DenseMap<Operation *, ir::VariableOp> variableOf;
  SmallVector<DictionaryAttr> argumentAttrs;
  std::string subject;
};

struct LowerOnnx : demi::impl::LowerOnnxBase<LowerOnnx> {
  void runOnOperation() override {
    auto graphs = llvm::to_vector(getOperation().getOps<GraphOp>());
    if (graphs.empty())
      return;
    // The graphs are copies of one, and differ only in their inputs' shapes.
    if (failed(checkSupport(graphs.front())))
      return signalPassFailure();
    Variables variables = createVariables(graphs.front());
    ir::VariableTable table(getOperation());
    for (auto [i, graph] : llvm::enumerate(graphs)) {
      if (failed(GraphLowering(graph, variables, table)
                     .run("forward" + std::to_string(i))))
        return signalPassFailure();
      graph.erase();
    }
  }
};
} // namespace
