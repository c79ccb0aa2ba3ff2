//===- Batches.h - Sample data, cut to fit a model --------------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_BATCHES_H
#define DEMI_COMPILER_CALIBRATE_BATCHES_H

#include "compiler/calibrate/Session.h"

namespace demi::calibration {

/// One batch if every array fits its input. Otherwise the arrays are split
/// along their first axis, and a last batch that would be short overlaps the
/// one before it. Batches are views of the arrays.
class Batches {
public:
  /// Throws if the arrays fit neither way. The error does not name their file.
  Batches(const std::vector<Signature> &inputs, const Feeds &arrays);

  int64_t size() const { return count; }
  Feeds operator[](int64_t index) const;

private:
  struct Source {
    const Signature *input;
    const Sample *array;
    /// The rows in a batch, or 0 if each batch gets the whole array.
    int64_t rows = 0;
    /// Whether the first axis is one that the input lacks.
    bool isStacked = false;
  };
  static Source fit(const Signature &input, const Sample &array);

  std::vector<Source> sources;
  int64_t count = 1;
};

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_BATCHES_H
