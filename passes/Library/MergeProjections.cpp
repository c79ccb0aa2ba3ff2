//===- MergeProjections.cpp - q, k and v in one product -------------------===//
//
// One wide product fills a GPU better than three. Backward gains more: it has
// two products instead of six, and no sum of three gradients.
//
//===----------------------------------------------------------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Library/BiasAdd.h"
#include "passes/Library/Passes.h"
#include "passes/Precision/DemiKinds.h"

namespace demi {
#define GEN_PASS_DEF_MERGEPROJECTIONS
#include "passes/Library/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using Pin = PlacementProblem::Pin;

/// With fewer rows of input, joining the weights takes longer than it saves. A
/// CPU saves only passes over the input and its gradient.
static int64_t countLeastRows(Value input, bool isForCPU) {
  return isForCPU ? shapeOf(input).back() : 64;
}

namespace {
/// How q, k or v is made. `add` and `bias` may be null.
struct Projection {
  MatMulOp product;
  BinaryOp add = nullptr;
  Value bias = nullptr;

  static std::optional<Projection> match(Value heads) {
    if (MatMulOp product = matchLoneProduct(heads))
      return Projection{product};
    while (heads.hasOneUse() && heads.getDefiningOp<ReshapeOp>())
      heads = heads.getDefiningOp()->getOperand(0);
    auto add = heads.getDefiningOp<BinaryOp>();
    auto sum = add && heads.hasOneUse() ? BiasAdd::match(add) : std::nullopt;
    if (!sum)
      return std::nullopt;
    return Projection{sum->product, add, sum->bias};
  }
};
} // namespace

/// Three projections that can be one, or none. There are no `verdicts` if all
/// is FP32.
static SmallVector<Projection, 3>
findSiblings(AttentionOp attention,
             const DenseMap<Operation *, Verdict> &verdicts, bool isForCPU) {
  if (attention.getHeads().size() != 3)
    return {};
  SmallVector<Projection, 3> siblings;
  for (Value heads : attention.getHeads()) {
    std::optional<Projection> found = Projection::match(heads);
    if (!found)
      return {};
    siblings.push_back(*found);
    MatMulOp product = found->product, first = siblings.front().product;
    ArrayRef<int64_t> shape = shapeOf(heads);
    if (product.getLhs() != first.getLhs() || product.getTransposeLhs() ||
        product.getTransposeRhs() != first.getTransposeRhs() ||
        shapeOf(product).back() != shape[2] * shape[3] ||
        shapeOf(product).front() < countLeastRows(first.getLhs(), isForCPU) ||
        (!verdicts.empty() && verdicts.lookup(product).pin != Pin::Half) ||
        (found->add && verdicts.lookup(found->add).pin == Pin::Full))
      return {};
  }
  return siblings;
}

static void merge(AttentionOp attention, ArrayRef<Projection> siblings) {
  TensorBuilder b(attention);
  SmallVector<Tensor, 3> weights, biases;
  SmallVector<Location, 3> products, adds;
  for (auto [product, add, bias] : siblings) {
    int64_t columns = shapeOf(product).back();
    weights.push_back(b.wrap(product.getRhs()));
    biases.push_back(bias
                         ? reshape(b.wrap(bias), columns)
                         : b.splat(0, product.getType().clone(Shape{columns})));
    products.push_back(product.getLoc());
    if (add)
      adds.push_back(add.getLoc());
  }
  MatMulOp first = siblings.front().product;
  bool isFlipped = first.getTransposeRhs();
  b.setLoc(b.getFusedLoc(products));
  Tensor packed =
      matmul(b.wrap(first.getLhs()), concat(weights, isFlipped ? 0 : 1),
             /*transposeLhs=*/false, isFlipped);
  if (!adds.empty()) {
    b.setLoc(b.getFusedLoc(adds));
    packed = packed + concat(biases, 0);
  }
  Shape shape(shapeOf(attention.getResult()));
  shape[2] = packed.dim(1) / shape[3];
  attention.getHeadsMutable().assign(reshape(packed, shape).value());
}

namespace {
struct MergeProjections : demi::impl::MergeProjectionsBase<MergeProjections> {
  using Base::Base;

  void runOnOperation() override {
    FloatType half;
    if (!cpu || precision != "fp32") {
      half = parseHalfType(precision, getOperation());
      if (!half)
        return signalPassFailure();
    }
    VariableTable variables(getOperation());
    TensorScanner scanner;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.getOps<AttentionOp>().empty() ||
          (cpu && getEntryKind(function) != "train"))
        continue;
      DenseMap<Operation *, Verdict> verdicts;
      if (half)
        verdicts = judgeForwardOps(function, variables, half, scanner);
      for (auto attention : function.getOps<AttentionOp>())
        if (auto siblings = findSiblings(attention, verdicts, cpu);
            !siblings.empty())
          merge(attention, siblings);
      eraseDeadOps(function);
    }
  }
};
} // namespace
