//===- BindShapes.cpp - Static shapes for the inputs of a graph -----------===//

#include "dialects/onnx/Ops.h"
#include "passes/Lower/Passes.h"
#include "runtime/format/Text.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"

namespace demi {
#define GEN_PASS_DEF_BINDSHAPES
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;

static std::optional<InputShapes> parseVariant(StringRef text) {
  InputShapes variant;
  for (StringRef input : llvm::split(text, ';')) {
    std::vector<int64_t> &shape = variant.emplace_back();
    if (input == "scalar")
      continue;
    for (StringRef size : llvm::split(input, 'x'))
      if (size.getAsInteger(10, shape.emplace_back()))
        return std::nullopt;
  }
  return variant;
}

/// A null `shape` stands for the declared one.
static LogicalResult bindInput(InputOp input,
                               const std::vector<int64_t> *shape) {
  auto refuse = [&] {
    return emitError(input.getLoc())
           << "input " << quoted(input.getLabel()) << " ";
  };
  auto declared = dyn_cast<TensorType>(input.getDeclared());
  if (!declared)
    return refuse() << "is of the type " << getTypeName(input.getDeclared())
                    << ", and only tensors can be inputs";
  if (!shape && !declared.hasStaticShape())
    return refuse()
           << "has a shape that is not fixed, and no variant gives one";
  if (!shape)
    return success();
  if (llvm::any_of(*shape, [](int64_t size) { return size < 0; }))
    return refuse() << "cannot have the shape " << formatShape(*shape);
  if (declared.hasRank()) {
    if (declared.getRank() != std::ssize(*shape))
      return refuse() << "has rank " << declared.getRank()
                      << ", so it cannot have the shape "
                      << formatShape(*shape);
    for (auto [axis, fixed, size] :
         llvm::enumerate(declared.getShape(), *shape))
      if (!ShapedType::isDynamic(fixed) && fixed != size)
        return refuse() << "has the fixed size " << fixed << " on axis " << axis
                        << ", so it cannot have the shape "
                        << formatShape(*shape);
  }
  input.setDeclared(RankedTensorType::get(*shape, declared.getElementType()));
  return success();
}

static LogicalResult bindGraph(GraphOp graph, const InputShapes *variant) {
  auto inputs = llvm::to_vector(graph.getOps<InputOp>());
  if (variant && variant->size() != inputs.size())
    return emitError(graph.getLoc())
           << "the graph has " << inputs.size()
           << " inputs, but shapes are given for " << variant->size();
  for (auto [i, input] : llvm::enumerate(inputs))
    if (failed(bindInput(input, variant ? &(*variant)[i] : nullptr)))
      return failure();
  return success();
}

namespace {
struct BindShapes : demi::impl::BindShapesBase<BindShapes> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run()))
      signalPassFailure();
  }

  LogicalResult run() {
    std::vector<InputShapes> all = variants;
    for (const std::string &text : shapes) {
      std::optional<InputShapes> variant = parseVariant(text);
      if (!variant)
        return emitError(getOperation().getLoc())
               << "cannot read the shapes " << quoted(text);
      all.push_back(*variant);
    }
    for (GraphOp graph : llvm::to_vector(getOperation().getOps<GraphOp>())) {
      // The last variant takes the graph itself.
      OpBuilder b(graph);
      for (size_t i = 0; i + 1 < all.size(); ++i)
        if (failed(bindGraph(cast<GraphOp>(b.clone(*graph)), &all[i])))
          return failure();
      if (failed(bindGraph(graph, all.empty() ? nullptr : &all.back())))
        return failure();
    }
    return success();
  }

  std::vector<InputShapes> variants;
};
} // namespace

std::unique_ptr<Pass> demi::createBindShapes(ArrayRef<InputShapes> variants) {
  auto pass = std::make_unique<BindShapes>();
  pass->variants = variants;
  return pass;
}
