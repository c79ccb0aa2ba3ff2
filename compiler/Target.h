//===- Target.h - The processors that demi compiles for ---------*- C++ -*-===//

#ifndef DEMI_COMPILER_TARGET_H
#define DEMI_COMPILER_TARGET_H

#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace demi {

struct Target {
  /// As `CompileOptions::target` spells it. Throws `demi::Error`.
  static Target parse(llvm::StringRef name);

  /// LLVM's names. The code uses no feature that is not listed or implied.
  std::vector<std::string> features;
  /// The FP32 lanes of a vector.
  int64_t lanes = 0;
  /// Whether library calls multiply BF16 without widening it first.
  bool hasNativeBF16 = false;
  /// 90 for sm_90, and 0 for a CPU.
  int64_t architecture = 0;

  bool isGPU() const { return architecture != 0; }
};

} // namespace demi

#endif // DEMI_COMPILER_TARGET_H
