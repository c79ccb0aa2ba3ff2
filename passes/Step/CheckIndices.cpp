//===- CheckIndices.cpp - Report indices outside their table --------------===//

#include "dialects/demi/Tensor.h"
#include "passes/Entry.h"
#include "passes/Passes.h"

namespace demi {
#define GEN_PASS_DEF_CHECKINDICES
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Returns false if the input's range has a shape that cannot be narrowed.
static bool narrowRange(func::FuncOp function, unsigned input, int64_t extent) {
  SmallVector<int64_t, 2> range = {-extent, extent - 1};
  if (auto old =
          function.getArgAttrOfType<DenseI64ArrayAttr>(input, attr::range)) {
    if (old.size() != 2)
      return false;
    range = {std::max(range[0], old[0]), std::min(range[1], old[1])};
  }
  function.setArgAttr(input, attr::range,
                      DenseI64ArrayAttr::get(function.getContext(), range));
  return true;
}

static bool isKnownInside(Value indices, int64_t extent) {
  DenseIntElementsAttr values;
  return matchPattern(indices, m_Constant(&values)) &&
         llvm::all_of(values.getValues<int64_t>(), [&](int64_t index) {
           return index >= -extent && index < extent;
         });
}

/// 0, or one more than the last position along the first axis that is outside.
static Tensor findOutside(Tensor indices, int64_t extent) {
  if (indices.rank() == 0)
    indices = reshape(indices, {1});
  TensorBuilder &b = indices.builder();
  Tensor outside = indices < static_cast<double>(-extent);
  outside = outside | (indices >= static_cast<double>(extent));
  Tensor rows = cast(b.iota(indices.shape(), 0), b.getF32Type()) + 1.0;
  return reduceAll(ReduceKind::Max, select(outside, rows, 0.0));
}

namespace {
struct CheckIndices : demi::impl::CheckIndicesBase<CheckIndices> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    DenseSet<std::pair<Value, int64_t>> checked;
    SmallVector<Value> checks;
    SmallVector<DictionaryAttr> descriptions;
    for (auto gather : llvm::to_vector(function.getOps<GatherOp>())) {
      int64_t extent = shapeOf(gather.getInput())[gather.getAxis()];
      Value source = stripReshapes(gather.getIndices());
      auto input = dyn_cast<BlockArgument>(source);
      if (!checked.insert({source, extent}).second ||
          isKnownInside(source, extent) ||
          (input && narrowRange(function, input.getArgNumber(), extent)))
        continue;
      TensorBuilder b(gather);
      SmallVector<NamedAttribute> attributes = {
          {attr::indexCheck, b.getI64IntegerAttr(extent)}};
      if (SourceNode node = SourceNode::at(gather.getLoc()))
        attributes.emplace_back(attr::name, node.name);
      // The check belongs to no node, or the report would judge the node by it.
      b.setLoc(b.getUnknownLoc());
      checks.push_back(findOutside(b.wrap(gather.getIndices()), extent));
      descriptions.push_back(b.getDictionaryAttr(attributes));
    }
    appendResults(function, checks, descriptions);
  }
};
} // namespace
