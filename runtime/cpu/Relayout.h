//===- Relayout.h - Copies into another type and layout ---------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_RELAYOUT_H
#define DEMI_RUNTIME_CPU_RELAYOUT_H

#include "runtime/cpu/Operator.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace demi::cpu {

/// A tensor, or a part of one, in the order of axes that oneDNN uses.
struct StridedTensor {
  format::ElementType type;
  dnnl::memory::dims dims, strides;
};

/// (source) -> destination, of the same `dims`. The types are the same, or one
/// is `F32`. It is fast if both have a long contiguous axis in common.
std::unique_ptr<Operator> createRelayout(const StridedTensor &from,
                                         const StridedTensor &to);

/// (source) -> `[columns, rows]`. Each row of the source is contiguous, and
/// begins at one of `rowStarts`. The types are as above.
std::unique_ptr<Operator>
createTransposition(format::ElementType from, format::ElementType to,
                    const std::vector<int64_t> &rowStarts, int64_t columns);

/// (a convolution's weights) -> those weights in a layout that oneDNN has
/// chosen, widened if that is `F32`. oneDNN's own reorder moves one element at
/// a time here. Returns null for layouts and sizes that it does not suit.
std::unique_ptr<Operator> createWeightBlocking(const StridedTensor &from,
                                               const dnnl::memory::desc &to);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_RELAYOUT_H
