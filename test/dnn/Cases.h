//===- Cases.h - Launches for cuDNN -----------------------------*- C++ -*-===//

#ifndef DEMI_TEST_DNN_CASES_H
#define DEMI_TEST_DNN_CASES_H

#include "runtime/format/Program.h"

#include <string>

namespace demi::test {

using Shape = std::vector<int64_t>;

struct ConvolutionCase {
  Shape yShape() const;
  format::LaunchT launch(format::Direction, format::ElementType) const;

  std::string name;
  /// Both have their channels last.
  Shape x, w;
  Shape strides, dilations, padsBegin, padsEnd;
  /// The runtime refuses the weight's gradient.
  bool isUneven = false;
};

struct AttentionCase {
  /// Of q, k and v, or of the one buffer that packs them.
  std::vector<Shape> headShapes() const;
  Shape yShape() const { return {batch, queries, heads, features}; }
  format::LaunchT launch(format::Direction, int64_t stream = 0) const;

  std::string name;
  format::ElementType type = format::ElementType::F16;
  int64_t batch = 2, heads = 2, keyHeads = 2;
  int64_t queries = 13, keys = 13, features = 16;
  /// Empty for none.
  Shape bias = {};
  /// The bias hides every key from the first query.
  bool hidesRow = false;
  /// It hides this many keys from every query, as padding on the left does.
  int64_t hiddenKeys = 0;
  bool packed = false, causal = false, hasStatistics = true;
  float scale = 0.25, ratio = 0;
};

std::vector<ConvolutionCase> convolutionCases();
std::vector<AttentionCase> attentionCases();

} // namespace demi::test

#endif // DEMI_TEST_DNN_CASES_H
