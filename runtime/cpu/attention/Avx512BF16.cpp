//===- Avx512BF16.cpp - Attention with AVX-512's BF16 products ------------===//

#define DEMI_VECTORS                                                           \
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,fma")]]

#include "runtime/cpu/attention/TaskRunner.h"

namespace demi::cpu::attention {
namespace {
struct Avx512BF16 : SixteenLanes {
  DEMI_VECTORS static Halves round(Floats x) {
    return reinterpret_cast<Halves>(_mm512_cvtneps_pbh(x));
  }
  DEMI_VECTORS static Floats addDots(Floats sums, Bits lhs, Bits rhs) {
    return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(lhs),
                            reinterpret_cast<__m512bh>(rhs));
  }
};
} // namespace

constinit const InstructionSet avx512BF16 =
    TaskRunner<Avx512BF16>::describe("avx512_bf16");

} // namespace demi::cpu::attention
