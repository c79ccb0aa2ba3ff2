//===- Graph.cpp - A function under test, with its data -------------------===//

#include "test/unit/compiler/Graph.h"

#include "dialects/demi/Annotations.h"
#include "passes/Library/Passes.h"
#include "passes/Passes.h"
#include "runtime/format/Controls.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassRegistry.h"

#include <stdexcept>

using namespace mlir;
using namespace demi::ir;

namespace demi::test {

static MLIRContext *sharedContext() {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  if (!context.getLoadedDialect("demi")) {
    registerPasses();
    registerLibraryPasses();
    loadDialects(context);
  }
  return &context;
}

Graph::Graph(unsigned seed)
    : TensorBuilder(UnknownLoc::get(sharedContext()), sharedContext()),
      owner(ModuleOp::create(getLoc())), engine(seed) {
  setInsertionPointToStart(owner->getBody());
  auto function = create<func::FuncOp>("graph", getFunctionType({}, {}));
  setInsertionPointToStart(function.addEntryBlock());
}

// The standard distributions differ from one C++ library to the next.
int64_t Graph::drawInteger(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(engine() % (high - low + 1));
}

Array Graph::drawIntegers(Index shape, int64_t low, int64_t high) {
  return reference::tabulate(shape,
                             [&](Index) { return drawInteger(low, high); });
}

Array Graph::drawFloats(Index shape, double low, double high) {
  return reference::tabulate(shape, [&](Index) {
    return static_cast<float>(low + (high - low) * (engine() * 0x1p-64));
  });
}

Tensor Graph::argument(const Array &array, Type elementType) {
  for (Number &x : data.emplace_back(array).values)
    x = reference::roundTo(elementType, x);
  auto type = RankedTensorType::get(array.shape, elementType);
  return wrap(function().front().addArgument(type, getLoc()));
}

VariableOp Graph::variable(Role role, StringRef label, const Array &array,
                           Type elementType) {
  auto type = RankedTensorType::get(array.shape, elementType);
  ElementsAttr initial = DenseElementsAttr::getFromRawBuffer(
      type, reference::encode(elementType, array));
  InsertionGuard guard(*this);
  setInsertionPoint(function());
  return create<VariableOp>("v" + std::to_string(variableCount++), role, label,
                            type, initial, StringAttr());
}

Tensor Graph::parameter(Index shape, double low, double high) {
  return read(variable(Role::Parameter, "p" + std::to_string(variableCount),
                       drawFloats(shape, low, high), getF32Type()));
}

Tensor Graph::randomCounter() {
  if (!counter)
    counter = read(variable(Role::Control, control::randomCounter,
                            Array({}, 0x12'8765'4321), getI64Type()));
  return counter;
}

void Graph::finish(const Tensors &results) {
  auto end = create<func::ReturnOp>(
      SmallVector<Value>(results.begin(), results.end()));
  function().setType(getFunctionType(function().front().getArgumentTypes(),
                                     end.getOperandTypes()));
  function()->setAttr(attr::entry, getStringAttr("run"));
  if (failed(verify(module())))
    throw std::logic_error("the test's own graph is not valid");
}

void Graph::finishWithGradients(const Tensors &results, StringRef passes) {
  variable(Role::Control, control::lossScale, Array({}, lossScale),
           getF32Type());
  Tensor loss = scalar(0);
  for (Tensor result : results) {
    Tensor weights = argument(drawFloats(result.shape()));
    loss = loss + reduceAll(ReduceKind::Sum, result * weights);
  }
  finish({loss});
  function()->setAttr(attr::entry, getStringAttr("train"));
  transform(passes);
  transform("demi-autodiff");
  function()->setAttr(attr::entry, getStringAttr("run"));
}

void Graph::transform(StringRef passes) {
  PassManager manager(getContext());
  if (failed(parsePassPipeline(passes, manager)) ||
      failed(manager.run(module())))
    throw std::runtime_error(passes.str() + " failed");
}

func::FuncOp Graph::function() const {
  return module().lookupSymbol<func::FuncOp>("graph");
}

std::vector<VariableOp> Graph::parameters() const {
  std::vector<VariableOp> found;
  for (VariableOp variable : module().getOps<VariableOp>())
    if (variable.getRole() == Role::Parameter)
      found.push_back(variable);
  return found;
}

std::string Graph::text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module().print(stream, OpPrintingFlags().elideLargeElementsAttrs());
  return text;
}

} // namespace demi::test
