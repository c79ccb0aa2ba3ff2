//===- Convolution.h - The ways to compute a convolution --------*- C++ -*-===//
//
// `createConvolution` takes the first of these that does not return null.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_CONVOLUTION_H
#define DEMI_RUNTIME_CPU_CONVOLUTION_H

#include "runtime/cpu/Product.h"

namespace demi::cpu {

/// For many small images.
std::unique_ptr<Operator>
createBatchLastConvolution(const format::ConvolutionT &,
                           const format::LaunchT &, PackedWeights *);
/// For other small images, with many output channels.
std::unique_ptr<Operator> createPatchConvolution(const format::ConvolutionT &,
                                                 const format::LaunchT &,
                                                 PackedWeights *);
/// For a window that is larger than the input.
std::unique_ptr<Operator> createPaddedConvolution(const format::ConvolutionT &,
                                                  const format::LaunchT &,
                                                  PackedWeights *);
/// For the rest: one of oneDNN's convolutions.
std::unique_ptr<Operator> createDirectConvolution(const format::ConvolutionT &,
                                                  const std::vector<Operand> &,
                                                  PackedWeights *);

/// The launch's buffers. Activations list their channels second.
std::vector<Operand> operandsOf(const format::ConvolutionT &,
                                const format::LaunchT &);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_CONVOLUTION_H
