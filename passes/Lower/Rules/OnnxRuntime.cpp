//===- OnnxRuntime.cpp - Ops that ONNX Runtime puts in training graphs ----===//
//
// Those named `XGrad` are not here: they are read as derivatives of `X`.
//
//===----------------------------------------------------------------------===//

#include "passes/Lower/Rules/Derivatives.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

static SmallVector<Tensor> readInputs(Node &node) {
  return llvm::map_to_vector(llvm::seq(node.numInputs()), [&](size_t i) {
    return node.has(i) ? node.any(i) : Tensor();
  });
}

static Tensor gelu(Node &node, bool usesTanh) {
  Tensor x = node.floats(0);
  if (node.has(1))
    x = x + node.stretch(node.floats(1), x.shape(), "a bias");
  return node.b.make<GeluOp>(x.value(), usesTanh);
}

static Tensor lowerQuickGelu(Node &node) {
  Tensor x = node.floats(0);
  return x * sigmoid(x * node.real("alpha", 1.702F));
}

static Tensor lowerFusedMatMul(Node &node) {
  auto arrange = [&](size_t input, StringRef batchFlag, StringRef flag) {
    Tensor x = node.data(input, 1);
    if (x.rank() > 2 && node.flag(batchFlag))
      x = moveAxis(x, 0, -2);
    return x.rank() > 1 && node.flag(flag) ? moveAxis(x, -1, -2) : x;
  };
  return lowerAs(node, "MatMul",
                 {arrange(0, "transBatchA", "transA"),
                  arrange(1, "transBatchB", "transB")}) *
         node.real("alpha", 1);
}

static Tensor lowerScale(Node &node) {
  Tensor x = node.floats(0), scale = node.toFloats(node.numbers(1));
  node.require(scale.size() == 1, "needs one value as its scale, not {0}",
               describe(scale));
  scale = reshape(scale, {});
  return node.flag("scale_down") ? x / scale : x * scale;
}

/// The axes over which each of two shapes is repeated by broadcasting.
static Tensor lowerBroadcastGradientArgs(Node &node) {
  Shape shapes[] = {node.knownIntegers(0), node.knownIntegers(1)};
  llvm::for_each(shapes, checkShape);
  Shape common = node.commonShape(shapes[0], shapes[1]);
  for (auto [output, shape] : llvm::enumerate(shapes)) {
    Shape axes;
    int64_t added = std::ssize(common) - std::ssize(shape);
    for (int64_t axis : llvm::seq(std::ssize(common)))
      if (axis < added || shape[axis - added] != common[axis])
        axes.push_back(axis);
    node.set(output, node.constant(axes));
  }
  return {};
}

/// The second output has the sizes that split the gradient.
static Tensor lowerConcatTraining(Node &node) {
  SmallVector<Tensor> parts = readInputs(node);
  Tensor joined = lowerAs(node, "Concat", parts);
  int64_t axis = node.axisOf(joined);
  node.set(1, node.constant(llvm::map_to_vector(
                  parts, [&](Tensor part) { return part.dim(axis); })));
  return joined;
}

static Tensor lowerSplitTraining(Node &node) {
  Tensor x = node.any(0);
  int64_t axis = node.axisOf(x, 0), start = 0;
  Shape sizes = node.knownIntegers(1);
  for (auto [output, size] : llvm::enumerate(sizes)) {
    node.require(size > 0 && size <= x.dim(axis) - start,
                 "cannot split the shape {0} into {1}", describe(x),
                 demi::formatShape(sizes));
    node.set(output, slice(x, axis, start, size));
    start += size;
  }
  return {};
}

void demi::lower::addOnnxRuntimeRules(Rules &rules) {
  auto add = [&](StringRef type, Lowering lowering) {
    rules.add({"com.microsoft", type}, 1, lowering);
  };
  add("BiasGelu", [](Node &node) { return gelu(node, /*usesTanh=*/false); });
  add("BroadcastGradientArgs", lowerBroadcastGradientArgs);
  add("ConcatTraining", lowerConcatTraining);
  add("FastGelu", [](Node &node) { return gelu(node, /*usesTanh=*/true); });
  add("FusedMatMul", lowerFusedMatMul);
  add("Gelu", [](Node &node) { return gelu(node, /*usesTanh=*/false); });
  add("LayerNormalization", [](Node &node) {
    return lowerAs(node, "LayerNormalization", readInputs(node));
  });
  add("QuickGelu", lowerQuickGelu);
  add("Scale", lowerScale);
  add("SimplifiedLayerNormalization", [](Node &node) {
    return lowerAs(node, "RMSNormalization", readInputs(node));
  });
  add("SplitTraining", lowerSplitTraining);
}
