//===- Indexing.h - Where gathers and scatters reach ------------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_RULES_INDEXING_H
#define DEMI_PASSES_LOWER_RULES_INDEXING_H

#include "passes/Lower/Node.h"

namespace demi::lower {

/// Refuses indices that are known to lie outside an axis of `size`.
void checkKnownIndices(Node &node, Tensor indices, int64_t size);

/// Indices counted from the start. As a lookup, they are checked in each step.
Tensor resolveIndices(Node &node, Tensor indices, int64_t size);

/// Scatters whole slices along the first axis of `table`, by the node's
/// `reduction`. Positions that are known lie inside it.
Tensor scatterRows(Node &node, Tensor table, Tensor positions, Tensor updates);

/// The positions in flat `x` that `GatherElements` and `ScatterElements` touch.
Tensor locateElements(Node &node, Tensor x);

/// `x` with the axes that `GatherND` and `ScatterND` index joined into the
/// first, and the positions along that axis.
std::pair<Tensor, Tensor> locateSlices(Node &node, Tensor x, int64_t batchAxes);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_RULES_INDEXING_H
