//===- Costs.cpp - Arithmetic, weighed against memory ---------------------===//

#include "passes/Recompute/Costs.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
/// What a processor does while it moves one byte.
struct Rates {
  /// Simple ops of a kernel, on one element. These err on the low side, so that
  /// recomputing by default makes no processor slower.
  int64_t ops;
  /// Multiplications of a product in half precision.
  double multiplications;
  /// And the bytes that it moves while a launch starts.
  int64_t launchBytes;
};
} // namespace

static constexpr Rates cpuRates{3, 8, 64 << 10}, gpuRates{6, 100, 4 << 20};

double demi::countMultiplications(Operation *product) {
  auto count = [](Value outputs, int64_t terms) {
    return static_cast<double>(sizeOf(outputs)) * static_cast<double>(terms);
  };
  // Two products forward, and two for each of those backward.
  auto countAttention = [&](Value output, ValueRange heads) {
    return 2 * count(output, shapeOf(heads.back())[1]);
  };
  if (auto forward = dyn_cast<AttentionOp>(product))
    return countAttention(forward.getResult(), forward.getHeads());
  if (auto backward = dyn_cast<AttentionGradOp>(product))
    return 2 * countAttention(backward.getOutput(), backward.getHeads());
  Value lhs = product->getOperand(0), rhs = product->getOperand(1);
  Value result = product->getResult(0);
  if (auto matmul = dyn_cast<MatMulOp>(product))
    return count(result,
                 shapeOf(lhs).end()[matmul.getTransposeLhs() ? -2 : -1]);
  Value weight = isa<ConvWeightGradOp>(product) ? result : rhs;
  Value output = isa<ConvOp>(product)            ? result
                 : isa<ConvInputGradOp>(product) ? lhs
                                                 : rhs;
  return count(output, sizeOf(weight) / shapeOf(weight)[0]);
}

/// About how many simple ops `op` takes for an element.
static int64_t countOps(Operation *op) {
  constexpr int64_t division = 8, polynomial = 20, libraryFunction = 200;
  if (auto unary = dyn_cast<UnaryOp>(op)) {
    using enum UnaryKind;
    UnaryKind kind = unary.getKind();
    return llvm::is_contained({Sin, Cos}, kind) ? libraryFunction
           : llvm::is_contained({Exp, Log, Tanh, Sigmoid, Erf}, kind)
               ? polynomial
           : kind == Sqrt ? division
                          : 1;
  }
  if (auto binary = dyn_cast<BinaryOp>(op))
    return binary.getKind() == BinaryKind::Pow   ? libraryFunction
           : binary.getKind() == BinaryKind::Div ? division
                                                 : 1;
  // Not every processor has an instruction for rounding.
  if (isa<CastOp>(op))
    return isHalf(op->getResult(0)) ? 3 : 1;
  if (isa<RandomOp>(op))
    return polynomial;
  return isa<ConstantOp, ReshapeOp, BroadcastOp>(op) ? 0 : 1;
}

int64_t Costs::ofArithmetic(const Recipe &recipe, int64_t positions) const {
  int64_t ops = 0;
  for (Operation *op : recipe.ops)
    ops += countOps(op);
  return ops * positions / (gpu ? gpuRates : cpuRates).ops;
}

int64_t Costs::ofLaunch(const Recipe &recipe) const {
  const Rates &rates = gpu ? gpuRates : cpuRates;
  int64_t cost = rates.launchBytes;
  for (Value result : recipe.results)
    cost += bytesOf(result.getType());
  int64_t positions = sizeOf(recipe.results.front());
  for (Value ingredient : recipe.ingredients) {
    // A kernel reads no more of a table than it looks up.
    int64_t read = recipe.isKernel() ? std::min(sizeOf(ingredient), positions)
                                     : sizeOf(ingredient);
    cost += bytesOf(typeOf(ingredient).clone({read}));
  }
  if (recipe.isKernel())
    return cost + ofArithmetic(recipe, positions);
  if (isa<PoolOp>(recipe.launch))
    return cost;
  double rate =
      rates.multiplications / (isHalf(recipe.ingredients.front()) ? 1 : 2);
  return cost +
         static_cast<int64_t>(countMultiplications(recipe.launch) / rate);
}
