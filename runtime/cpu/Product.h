//===- Product.h - A launch that oneDNN computes ----------------*- C++ -*-===//
//
// This is what matrix products and convolutions share: choosing the type to
// compute in, and converting to and from the types and layouts that the
// primitive wants.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_PRODUCT_H
#define DEMI_RUNTIME_CPU_PRODUCT_H

#include "runtime/cpu/Relayout.h"

#include <functional>

namespace demi::cpu {

/// One of a launch's buffers, as oneDNN should see it.
struct Operand : StridedTensor {
  /// Such as `DNNL_ARG_SRC`.
  int argument;
  /// What the primitive gets, at the price of a copy: `any` lets it choose, and
  /// `undef` keeps the order of the strides.
  dnnl::memory::format_tag layout = dnnl::memory::format_tag::undef;
};

/// Asks oneDNN for a primitive, given its arguments in the launch's order.
/// Returns an empty descriptor if there is none.
using FindPrimitive = std::function<dnnl::primitive_desc(
    const dnnl::engine &, const std::vector<dnnl::memory::desc> &,
    const dnnl::primitive_attr &)>;

/// The strides of a row-major tensor.
dnnl::memory::dims denseStrides(const dnnl::memory::dims &dims);

/// Whether this processor widens operands of the type to multiply them.
bool isEmulated(format::ElementType type);

/// The last operand is the result. With `packed`, what the primitive wants of
/// the second is kept there between calls.
std::unique_ptr<Operator> createProduct(const std::vector<Operand> &operands,
                                        const FindPrimitive &find,
                                        PackedWeights *packed);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_PRODUCT_H
