//===- CpuFeatures.h - What this processor can run --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_CPUFEATURES_H
#define DEMI_RUNTIME_FORMAT_CPUFEATURES_H

#include <string_view>

namespace demi {

/// Whether the processor and the operating system support a feature, given by
/// LLVM's name, such as "avx512bw". An unknown name is not supported.
///
/// oneDNN's `ONEDNN_MAX_CPU_ISA` hides features here too, so one variable makes
/// the compiler, the runtime and oneDNN all see an older processor: `AVX2` has
/// no AVX-512, and `AVX512_CORE` has no BF16.
bool hostHasFeature(std::string_view llvmName);

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_CPUFEATURES_H
