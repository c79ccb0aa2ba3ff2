//===- Target.cpp - The processors that demi compiles for -----------------===//

#include "compiler/Target.h"

#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/STLExtras.h"

using namespace demi;

Target Target::parse(llvm::StringRef name) {
  Target avx2{{"avx2", "fma", "f16c", "bmi", "bmi2"}, /*lanes=*/8};
  Target avx512{avx2.features, /*lanes=*/16, hostHasFeature("avx512bf16")};
  llvm::append_values(avx512.features, "avx512f", "avx512bw", "avx512dq",
                      "avx512vl");

  if (name == "cpu:avx2")
    return avx2;
  if (name == "cpu:avx512")
    return avx512;
  if (name != "cpu")
    throw Error(
        (name.starts_with("cuda") ? "there is no CUDA back end for target "
                                  : "unknown target ") +
        quoted(name) + "\nnote: the targets are cpu, cpu:avx2 and cpu:avx512");
  for (const Target &target : {avx512, avx2})
    if (llvm::all_of(target.features, hostHasFeature))
      return target;
  throw Error(
      "this processor lacks AVX2, FMA or F16C, which demi's kernels need"
      "\nnote: --target cpu:avx2 compiles a program for another machine");
}
