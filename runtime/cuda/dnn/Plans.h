//===- Plans.h - Loads cuDNN and picks its engines --------------*- C++ -*-===//
//
// Nothing here needs a device, so tests can put real cuDNN through it.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CUDA_DNN_PLANS_H
#define DEMI_RUNTIME_CUDA_DNN_PLANS_H

#include "runtime/cuda/Operator.h"
#include "runtime/cuda/SharedLibrary.h"
#include "runtime/cuda/dnn/Graph.h"

namespace demi::cuda::dnn {

/// Opens cuDNN for `Graph`. Throws if it is missing or too old.
const SharedLibrary &library();

struct Plans {
  Graph graph;
  /// Those with a plan, the likeliest first. There is at least one.
  std::vector<int64_t> engines;
};

// These throw `demi::Error`, with cuDNN's reason and the way out.
/// Goes over the limit on the work space only if no engine keeps to it.
Plans buildPlans(const ConvolutionProblem &, const Target &,
                 const PlanLimits &);
Plans buildPlans(const AttentionProblem &, const Target &);

} // namespace demi::cuda::dnn

#endif // DEMI_RUNTIME_CUDA_DNN_PLANS_H
