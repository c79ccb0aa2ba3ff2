//===- Product.h - A launch that oneDNN computes ----------------*- C++ -*-===//
//
// Matrix products and convolutions both take two operands to one result. This
// is what they share: choosing the type to compute in, and converting to and
// from the types and layouts that the primitive wants.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_PRODUCT_H
#define DEMI_RUNTIME_CPU_PRODUCT_H

#include "runtime/cpu/Operator.h"

#include <array>
#include <functional>
#include <oneapi/dnnl/dnnl.hpp>

namespace demi::cpu {

/// One of a launch's three buffers, as oneDNN should see it.
struct Operand {
  /// Such as `DNNL_ARG_SRC`.
  int argument;
  dnnl::memory::dims dims, strides;
  /// Whether the primitive may ask for another layout, at the price of a copy.
  bool mayReorder = false;
};

/// Asks oneDNN for a primitive, given its arguments in the launch's order.
/// Returns an empty descriptor if there is none.
using FindPrimitive = std::function<dnnl::primitive_desc(
    const dnnl::engine &, const std::array<dnnl::memory::desc, 3> &,
    const dnnl::primitive_attr &)>;

/// The strides of a row-major tensor.
dnnl::memory::dims denseStrides(const dnnl::memory::dims &dims);

std::unique_ptr<Operator> createProduct(const format::LaunchT &launch,
                                        const std::array<Operand, 3> &operands,
                                        const FindPrimitive &find);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_PRODUCT_H
