//===- Avx2.cpp - Attention with AVX2 -------------------------------------===//

#include "runtime/cpu/attention/TaskRunner.h"

namespace demi::cpu::attention {
namespace {
struct Avx2 : EightLanes {};
} // namespace

constinit const InstructionSet avx2 = TaskRunner<Avx2>::describe("avx2");

} // namespace demi::cpu::attention
