//===- Problems.h - Launches in cuDNN's terms -------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_DNN_PROBLEMS_H
#define DEMI_RUNTIME_CUDA_DNN_PROBLEMS_H

#include "runtime/cuda/dnn/Graph.h"
#include "runtime/format/Program.h"

namespace demi::cuda::dnn {

// These take validated launches with no empty buffer.
ConvolutionProblem problemOf(const format::ConvolutionT &,
                             const format::LaunchT &);
/// Dropout's offset is in one more buffer, after the launch's outputs.
AttentionProblem problemOf(const format::AttentionT &, const format::LaunchT &);

/// Where in Philox's sequence a dropout stream starts.
int64_t philoxOffset(int64_t stream);

} // namespace demi::cuda::dnn

#endif // DEMI_RUNTIME_CUDA_DNN_PROBLEMS_H
