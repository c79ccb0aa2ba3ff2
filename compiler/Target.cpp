//===- Target.cpp - The processors that demi compiles for -----------------===//

#include "compiler/Target.h"

#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/STLExtras.h"

using namespace demi;

/// Those that both LLVM and CUDA 13 know.
static constexpr int64_t architectures[] = {75, 80,  86,  87,  89,
                                            90, 100, 103, 120, 121};

static Target parseCuda(llvm::StringRef name) {
  std::string known;
  for (int64_t architecture : architectures) {
    std::string feature = "sm_" + std::to_string(architecture);
    if (name == "cuda:" + feature || (name == "cuda" && architecture == 80))
      return {{feature}, /*lanes=*/0, architecture >= 80, architecture};
    known += (known.empty() ? "" : ", ") + feature;
  }
  throw Error("unknown target " + quoted(name) +
              "\nnote: the architectures are " + known +
              "; a program also runs on any later GPU");
}

Target Target::parse(llvm::StringRef name) {
  if (name == "cuda" || name.starts_with("cuda:"))
    return parseCuda(name);
  Target avx2{{"avx2", "fma", "f16c", "bmi", "bmi2"}, /*lanes=*/8};
  Target avx512{avx2.features, /*lanes=*/16, hostHasFeature("avx512bf16")};
  llvm::append_values(avx512.features, "avx512f", "avx512bw", "avx512dq",
                      "avx512vl");

  if (name == "cpu:avx2")
    return avx2;
  if (name == "cpu:avx512")
    return avx512;
  if (name != "cpu")
    throw Error("unknown target " + quoted(name) +
                "\nnote: the targets are cpu, cpu:avx2, cpu:avx512, cuda and "
                "cuda:sm_90 and the like");
  Target avx512bf16 = avx512;
  avx512bf16.features.emplace_back("avx512bf16");
  for (const Target &target : {avx512bf16, avx512, avx2})
    if (llvm::all_of(target.features, hostHasFeature))
      return target;
  throw Error(
      "this processor lacks AVX2, FMA or F16C, which demi's kernels need"
      "\nnote: --target cpu:avx2 compiles a program for another machine");
}
