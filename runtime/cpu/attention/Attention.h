//===- Attention.h - Attention that stores no scores ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_ATTENTION_H
#define DEMI_RUNTIME_CPU_ATTENTION_ATTENTION_H

#include "runtime/cpu/Operator.h"

namespace demi::cpu {

namespace attention {
struct InstructionSet;
} // namespace attention

/// Either direction, for this processor. It takes no empty buffer.
std::unique_ptr<Operator> createAttention(const format::AttentionT &,
                                          const format::LaunchT &);
std::unique_ptr<Operator> createAttention(const format::AttentionT &,
                                          const format::LaunchT &,
                                          const attention::InstructionSet &);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_ATTENTION_ATTENTION_H
