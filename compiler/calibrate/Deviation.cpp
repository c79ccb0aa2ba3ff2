//===- Deviation.cpp - How far an output is from FP32's -------------------===//

#include "compiler/calibrate/Deviation.h"

#include "dialects/onnx/Ops.h"

#include <bit>
#include <cmath>

using namespace demi::calibration;

template <typename Stored, typename Decode>
void Deviation::addFloats(const Tensor &expected, const Tensor &actual,
                          Decode decode) {
  auto read = [&](const Tensor &tensor, size_t index) -> double {
    Stored stored;
    std::memcpy(&stored, &tensor.bytes[index * sizeof stored], sizeof stored);
    return decode(stored);
  };
  for (size_t i = 0; i < expected.elements; ++i) {
    double want = read(expected, i), have = read(actual, i);
    sawNaN |= std::isnan(want);
    sawFinite |= std::isfinite(want);
    if (std::isfinite(want))
      largest = std::max(largest, std::abs(want));
    // What the FP32 model cannot compute itself is no fault of the plan.
    if (std::isnan(want) || want == have)
      continue;
    if (std::isfinite(have))
      difference = std::max(difference, std::abs(have - want));
    else
      newNonFinite = true;
  }
}

void Deviation::addExact(const Tensor &expected, const Tensor &actual) {
  if (!expected.elements)
    return;
  // Packed elements are compared a byte at a time.
  size_t width = llvm::divideCeil(expected.bytes.size(), expected.elements);
  for (size_t at = 0; at < expected.bytes.size(); at += width, ++compared)
    mismatches += !!std::memcmp(&expected.bytes[at], &actual.bytes[at], width);
}

void Deviation::add(const Output &expected, const Output &actual) {
  isIncomparable |= expected.size() != actual.size();
  for (auto [want, have] : llvm::zip(expected, actual)) {
    llvm::StringRef type = onnx_ir::getTypeName(want.dataType);
    if (want.shape != have.shape)
      isIncomparable = true;
    else if (type == "float32")
      addFloats<float>(want, have, std::identity());
    else if (type == "float64")
      addFloats<double>(want, have, std::identity());
    else if (type == "float16")
      addFloats<_Float16>(want, have, std::identity());
    else if (type == "bfloat16")
      addFloats<uint16_t>(want, have, [](uint32_t bits) {
        return std::bit_cast<float>(bits << 16);
      });
    else
      addExact(want, have);
  }
}

double Deviation::getFloatError() const {
  if (isIncomparable || newNonFinite)
    return std::numeric_limits<double>::infinity();
  return difference > 0 ? difference / largest : 0;
}

double Deviation::getMismatchShare() const {
  return mismatches ? double(mismatches) / double(compared) : 0;
}

double Deviation::getError() const {
  return std::max(getFloatError(), getMismatchShare());
}
