//===- LowerOnnx.cpp - From static graphs to functions of demi ops --------===//

#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Values.h"
#include "passes/FrozenWeights.h"
#include "passes/Lower/Node.h"
#include "passes/Lower/Passes.h"
#include "passes/Lower/Roles.h"
#include "passes/Lower/StepRoles.h"
#include "passes/Lower/Support.h"
#include "passes/TrainingStep.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringSet.h"

namespace demi {
#define GEN_PASS_DEF_LOWERONNX
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::lower;
using namespace demi::onnx_ir;

/// A variable, or null, for each initializer in the order of a walk.
using Variables = SmallVector<ir::VariableOp>;

static bool isAllZeros(ElementsAttr values) {
  SmallVector<char> storage;
  return llvm::all_of(ir::getBytes(values, storage),
                      [](char byte) { return byte == 0; });
}

static Variables createVariables(GraphOp graph) {
  RoleAnalysis roles(graph);
  StepRoles stepRoles(graph);
  OpBuilder b(graph);
  Variables variables;
  int64_t count = 0;
  llvm::StringSet<> labels;
  for (InitializerOp initializer : graph.getOps<InitializerOp>())
    labels.insert(initializer.getLabel());
  graph.walk([&](InitializerOp initializer) {
    ir::VariableOp &variable = variables.emplace_back();
    auto declared = dyn_cast<ElementsAttr>(initializer.getValue());
    std::optional<RoleAnalysis::Verdict> given =
        stepRoles ? stepRoles.classify(initializer) : std::nullopt;
    if (stepRoles ? !given
                  : !declared || !isa<FloatType>(declared.getElementType()) ||
                        declared.empty())
      return;
    ElementsAttr values = toComputeType(declared);
    RoleAnalysis::Verdict verdict =
        given ? *given : roles.classify(initializer, values);
    // Names in subgraphs need not be unique, so trained values could not be
    // saved.
    std::string label = initializer.getLabel().str();
    if (initializer->getParentOp() != graph) {
      verdict = {ir::Role::Frozen, "it belongs to a subgraph"};
      while (!labels.insert(label).second)
        label += "#" + std::to_string(count);
    }
    // A program need not store the zeros that most moments start from.
    bool isBlank = verdict.role == ir::Role::Moment && isAllZeros(values);
    variable = b.create<ir::VariableOp>(
        initializer.getLoc(), "v" + std::to_string(count++), verdict.role,
        label, cast<RankedTensorType>(values.getType()),
        isBlank ? nullptr : values,
        verdict.reason.empty() ? nullptr : b.getStringAttr(verdict.reason));
    if (Attribute selected = initializer->getAttr(ir::attr::selected))
      variable->setAttr(ir::attr::selected, selected);
    else if (findTracedRole(initializer) == ir::Role::Frozen)
      variable->setAttr(ir::attr::selected, b.getBoolAttr(false));
  });
  return variables;
}

namespace {
class GraphLowering {
public:
  GraphLowering(GraphOp graph, const Variables &variables,
                ir::VariableTable &table)
      : graph(graph), function(graph, table), b(function.builder) {
    const auto *next = variables.begin();
    graph.walk([&](InitializerOp initializer) {
      if (next != variables.end())
        function.variableOf[initializer] = *next++;
    });
  }

  LogicalResult run(StringRef name) {
    b.setInsertionPoint(graph);
    target = b.create<func::FuncOp>(name, b.getFunctionType({}, {}));
    b.setInsertionPointToEnd(target.addEntryBlock());
    try {
      for (InputOp input : graph.getOps<InputOp>())
        lowerInput(input);
      function.lowerBlock(*graph.getBody());
      finish();
      return success();
    } catch (const Refusal &refusal) {
      return function.report(refusal);
    }
  }

private:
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

  void lowerInput(InputOp input) {
    function.focusOn(input, "input", input.getLabel());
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
    // An empty input has no values to pass.
    if (declared.getNumElements() == 0) {
      function.bindings[input].tensor = b.splat(0, declared.clone(element));
      return;
    }
    function.bindings[input].tensor =
        target.front().addArgument(declared.clone(element), input.getLoc());
    argumentAttrs.push_back(
        describeBoundary(input.getLabelAttr(), declared.getElementType()));
  }

  void finish() {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> resultAttrs;
    for (OutputOp output : graph.getOps<OutputOp>()) {
      function.focusOn(output, "output", output.getLabel());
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
      NamedAttrList attributes(
          describeBoundary(output.getLabelAttr(), element));
      if (NodeOp loss =
              asStepNode(output.getValue().getDefiningOp(), step::loss)) {
        if (auto name =
                dyn_cast_if_present<StringAttr>(getSetting(loss, "name")))
          attributes.set(ir::attr::name, name);
        attributes.set(ir::attr::ownLoss, b.getUnitAttr());
      }
      resultAttrs.push_back(attributes.getDictionary(b.getContext()));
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
          function.focusOn(&op);
          throw Refusal{"computes with an empty tensor, of shape " +
                            formatShape(ir::shapeOf(operand)),
                        ""};
        }
  }

  GraphOp graph;
  Function function;
  ir::TensorBuilder &b;
  func::FuncOp target;
  SmallVector<DictionaryAttr> argumentAttrs;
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
