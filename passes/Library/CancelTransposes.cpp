//===- CancelTransposes.cpp - Transposes with a reshape between them ------===//

#include "passes/Entry.h"
#include "passes/Library/Passes.h"
#include "passes/Library/StridedView.h"

namespace demi {
#define GEN_PASS_DEF_CANCELTRANSPOSES
#include "passes/Library/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
struct CancelTransposes : demi::impl::CancelTransposesBase<CancelTransposes> {
  void runOnOperation() override {
    for (auto outer : getOperation().getOps<TransposeOp>()) {
      auto inner = stripReshapes(outer.getInput()).getDefiningOp<TransposeOp>();
      if (!inner)
        continue;
      Value source = inner.getInput();
      StridedView moved = StridedView::trace(outer, shapeOf(outer));
      StridedView kept = StridedView::trace(source, shapeOf(outer));
      if (moved.base != kept.base || moved.axes != kept.axes)
        continue;
      TensorBuilder b(outer);
      outer.replaceAllUsesWith(reshape(b.wrap(source), shapeOf(outer)).value());
    }
    eraseDeadOps(getOperation());
  }
};
} // namespace
