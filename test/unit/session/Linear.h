//===- Linear.h - A linear classifier, trained by arithmetic ----*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_SESSION_LINEAR_H
#define DEMI_TEST_UNIT_SESSION_LINEAR_H

#include <cstdint>
#include <vector>

namespace demi::test {

/// Four features and a label of three for each sample. The features are small
/// integers, which every type holds.
struct Rows {
  Rows(int64_t count, unsigned seed);

  int64_t count;
  std::vector<float> x;
  std::vector<int64_t> labels;
};

/// `x w + b` under cross-entropy, in doubles.
struct Linear {
  struct Findings {
    double loss = 0, correct = 0;
    std::vector<double> w = std::vector<double>(12), b = std::vector<double>(3);
  };

  std::vector<double> logits(const Rows &rows) const;
  /// The mean loss over all of the rows, and its gradients.
  Findings examine(const std::vector<Rows> &batches) const;
  /// One step of SGD. Returns the loss before it.
  double step(const std::vector<Rows> &batches, double rate);

  std::vector<double> w, b;
};

} // namespace demi::test

#endif // DEMI_TEST_UNIT_SESSION_LINEAR_H
