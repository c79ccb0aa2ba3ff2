//===- Deviation.h - How far an output is from FP32's -----------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_DEVIATION_H
#define DEMI_COMPILER_CALIBRATE_DEVIATION_H

#include "compiler/calibrate/Session.h"

namespace demi::calibration {

/// The difference between two runs in one output, over all batches.
class Deviation {
public:
  void add(const Output &expected, const Output &actual);
  /// Records a batch that gave no output.
  void addMissing() { isIncomparable = true; }

  /// The greater of the two measures below. It is infinite if a shape changed
  /// or a value became inf or NaN.
  double getError() const;
  /// The largest difference, as a share of the largest expected magnitude.
  double getFloatError() const;
  /// The share of the integers, booleans and strings that differ.
  double getMismatchShare() const;

  int64_t getMismatches() const { return mismatches; }
  /// Whether the FP32 model gave NaN, and no number to compare with.
  bool isAllNaN() const { return sawNaN && !sawFinite; }
  bool hasNewNonFinite() const { return newNonFinite; }

private:
  template <typename Stored, typename Decode>
  void addFloats(const Tensor &expected, const Tensor &actual, Decode decode);
  void addExact(const Tensor &expected, const Tensor &actual);

  double largest = 0, difference = 0;
  int64_t compared = 0, mismatches = 0;
  bool isIncomparable = false, newNonFinite = false;
  bool sawNaN = false, sawFinite = false;
};

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_DEVIATION_H
