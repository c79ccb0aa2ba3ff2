//===- Dropout.h - The mask that `demi.random` gives ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_DROPOUT_H
#define DEMI_RUNTIME_CPU_ATTENTION_DROPOUT_H

#include "runtime/cpu/attention/Vectors.h"

#include <cmath>

namespace demi::cpu::attention {

/// Drops the very elements that the generated kernels would, by the formula
/// that defines `demi.random`.
template <typename Isa>
class Dropout {
  using Bits = typename Isa::Bits;

public:
  DEMI_VECTORS Dropout(float ratio, uint64_t counter, uint64_t stream)
      : threshold(static_cast<uint32_t>(std::ceil(ratio * 0x1p24F)) << 8) {
    uint32_t low = counter, high = counter >> 32;
    uint32_t call = mix(mix(low ^ 0x9e3779b9) + high);
    offset = mix(call + static_cast<uint32_t>(stream));
    key = fold(mix(offset ^ call ^ 0x85ebca6b));
  }

  /// Of the vector of elements that starts at this row-major position.
  DEMI_VECTORS typename Isa::Ints keeps(int64_t position) const {
    Bits h = reinterpret_cast<Bits>(Vectors<Isa>::countFrom(0)) +
             (static_cast<uint32_t>(position) + offset);
    // `fold` is linear and undoes itself, so two of them have cancelled here.
    return fold(scramble(scramble(fold(h)) ^ key)) >= threshold;
  }

private:
  template <typename Word>
  DEMI_VECTORS static Word fold(Word h) {
    return h ^ h >> 16;
  }
  template <typename Word>
  DEMI_VECTORS static Word scramble(Word h) {
    h *= 0x7feb352dU;
    return (h ^ h >> 15) * 0x846ca68bU;
  }
  DEMI_VECTORS static uint32_t mix(uint32_t h) {
    return fold(scramble(fold(h)));
  }

  uint32_t threshold, offset, key;
};

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_DROPOUT_H
