//===- Simplify.cpp - Tidy a forward graph --------------------------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Passes.h"
#include "passes/Simplify/SinkTransposes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace demi {
#define GEN_PASS_DEF_SIMPLIFY
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// `where(isnan(p), 0, p)` of a softmax is how exporters spell attention over a
/// row that is wholly masked. Differentiated as it stands, it gives 0 * NaN.
static LogicalResult recogniseMaskedSoftmax(SelectOp op,
                                            PatternRewriter &rewriter) {
  auto softmax = op.getOnFalse().getDefiningOp<SoftmaxOp>();
  auto isNaN = op.getCondition().getDefiningOp<CompareOp>();
  if (!softmax || !isNaN || isNaN.getPredicate() != Predicate::Ne ||
      isNaN.getLhs() != softmax || isNaN.getRhs() != softmax ||
      getSplatValue(op.getOnTrue()) != 0.0)
    return failure();
  rewriter.replaceOp(op, rewriter.create<SoftmaxOp>(softmax.getLoc(),
                                                    softmax.getInput(),
                                                    /*zero_if_masked=*/true));
  return success();
}

/// A transpose that moves only axes of size 1 moves no element.
static LogicalResult demoteToReshape(TransposeOp op,
                                     PatternRewriter &rewriter) {
  ArrayRef<int64_t> shape = shapeOf(op.getInput());
  if (!llvm::is_sorted(llvm::filter_to_vector(
          op.getPermutation(), [&](int64_t axis) { return shape[axis] != 1; })))
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, op.getType(), op.getInput());
  return success();
}

namespace {
class Simplify : public demi::impl::SimplifyBase<Simplify> {
  template <typename Op>
  void rewriteWith(LogicalResult (*pattern)(Op, PatternRewriter &)) {
    RewritePatternSet patterns(&getContext());
    patterns.add(pattern);
    (void)applyPatternsGreedily(getOperation(), std::move(patterns),
                                GreedyRewriteConfig().setUseTopDownTraversal());
  }

  void runOnOperation() override {
    rewriteWith(recogniseMaskedSoftmax);
    sinkTransposes(getOperation());
    // Not earlier: the transpose after a global pool must still meet its
    // inverse.
    rewriteWith(demoteToReshape);
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
  }
};
} // namespace
