//===- Avx512.cpp - Attention with AVX-512 --------------------------------===//

#define DEMI_VECTORS [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma")]]

#include "runtime/cpu/attention/TaskRunner.h"

namespace demi::cpu::attention {
namespace {
struct Avx512 : SixteenLanes {};
} // namespace

constinit const InstructionSet avx512 = TaskRunner<Avx512>::describe("avx512");

} // namespace demi::cpu::attention
