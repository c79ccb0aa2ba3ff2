//===- Definitions.h - What the launches should give ------------*- C++ -*-===//
//
// Plain loops over the buffers as Program.fbs lays them out.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_TEST_DNN_DEFINITIONS_H
#define DEMI_TEST_DNN_DEFINITIONS_H

#include "test/dnn/Cases.h"

namespace demi::test {

using Values = std::vector<double>;

struct ConvolutionResults {
  Values y, dx, dw;
};

ConvolutionResults convolve(const ConvolutionCase &, const Values &x,
                            const Values &w, const Values &dy);

/// Finds the first feature of a head among `AttentionCase::headShapes`.
struct HeadPlace {
  enum Part { Query, Key, Value };
  HeadPlace(const AttentionCase &, Part part, int64_t sample, int64_t position,
            int64_t head);

  size_t buffer, offset;
};

struct AttentionResults {
  Values y, statistics;
  std::vector<Values> headGradients;
};

/// `kept` is `[B, S, H, features]`, and is 0 at the keys that dropout drops. It
/// is empty if there is no dropout.
AttentionResults attend(const AttentionCase &, const std::vector<Values> &heads,
                        const Values &bias, const Values &kept,
                        const Values &dy);

} // namespace demi::test

#endif // DEMI_TEST_DNN_DEFINITIONS_H
