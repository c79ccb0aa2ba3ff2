//===- UnreadBytes.cpp - What a kernel leaves of its inputs ---------------===//

#include "compiler/UnreadBytes.h"

#include "dialects/demi/Ops.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi::ir;

/// An element is read only if a result needs it, so the first ops that select
/// on each way to the results bound how many are.
static int64_t countReadElements(BlockArgument input) {
  int64_t whole = typeOf(input).getNumElements(), selected = 0;
  llvm::SetVector<Operation *> readers(input.user_begin(), input.user_end());
  for (size_t i = 0; i < readers.size(); ++i) {
    Operation *reader = readers[i];
    if (isa<YieldOp, BlockReduceOp>(reader))
      return whole;
    if (isa<GatherOp, SliceOp>(reader))
      selected += typeOf(reader->getResult(0)).getNumElements();
    else
      readers.insert(reader->user_begin(), reader->user_end());
  }
  return std::min(selected, whole);
}

uint64_t demi::countUnreadBytes(Operation *launch) {
  if (auto lookup = dyn_cast<LookupOp>(launch)) {
    int64_t count = shapeOf(lookup)[1], bytes = 0;
    for (Value table : lookup.getTables())
      if (int64_t rows = shapeOf(table)[0]; rows > count)
        bytes += bytesOf(table.getType()) / rows * (rows - count);
    return bytes;
  }
  auto fusion = dyn_cast<FusionOp>(launch);
  if (!fusion)
    return 0;
  uint64_t bytes = 0;
  for (BlockArgument input : fusion.getBody().getArguments())
    bytes += (typeOf(input).getNumElements() - countReadElements(input)) *
             bytesOf(RankedTensorType::get({}, elementTypeOf(input)));
  return bytes;
}
