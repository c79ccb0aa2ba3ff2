//===- CpuFeatures.cpp - What this processor can run ----------------------===//

#include "runtime/format/CpuFeatures.h"

#include <algorithm>
#include <cctype>
#include <cpuid.h>
#include <cstdlib>
#include <string>

namespace demi {
namespace {

/// The steps of oneDNN's ladder of instruction sets that matter to us.
enum class Level : unsigned char { Sse, Avx, Avx2, Avx512, Avx512Bf16, All };

struct Feature {
  std::string_view name;
  Level level;
  bool isPresent;
};

} // namespace

static Level highestAllowedLevel() {
  const char *setting = std::getenv("ONEDNN_MAX_CPU_ISA");
  if (!setting)
    setting = std::getenv("DNNL_MAX_CPU_ISA");
  std::string isa = setting ? setting : "";
  std::ranges::transform(isa, isa.begin(),
                         [](unsigned char c) { return std::toupper(c); });
  if (isa == "SSE41")
    return Level::Sse;
  if (isa == "AVX")
    return Level::Avx;
  if (isa == "AVX2" || isa == "AVX2_VNNI" || isa == "AVX2_VNNI_2")
    return Level::Avx2;
  if (isa == "AVX512_CORE" || isa == "AVX512_CORE_VNNI")
    return Level::Avx512;
  return isa == "AVX512_CORE_BF16" ? Level::Avx512Bf16 : Level::All;
}

/// For the features that not every compiler's `__builtin_cpu_supports` knows.
static bool hasEcxBit(unsigned leaf, unsigned bit) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(leaf, &eax, &ebx, &ecx, &edx) && (ecx & bit);
}

bool hostHasFeature(std::string_view llvmName) {
#define DEMI_FEATURE(name, level)                                              \
  Feature{name, Level::level, __builtin_cpu_supports(name) != 0}
  static const Feature features[] = {
      DEMI_FEATURE("sse2", Sse),
      DEMI_FEATURE("sse3", Sse),
      DEMI_FEATURE("ssse3", Sse),
      DEMI_FEATURE("sse4.1", Sse),
      DEMI_FEATURE("sse4.2", Sse),
      DEMI_FEATURE("popcnt", Sse),
      DEMI_FEATURE("avx", Avx),
      DEMI_FEATURE("avx2", Avx2),
      DEMI_FEATURE("fma", Avx2),
      DEMI_FEATURE("bmi", Avx2),
      DEMI_FEATURE("bmi2", Avx2),
      {"f16c", Level::Avx2,
       __builtin_cpu_supports("avx") && hasEcxBit(1, bit_F16C)},
      {"movbe", Level::Avx2, hasEcxBit(1, bit_MOVBE)},
      {"lzcnt", Level::Avx2, hasEcxBit(0x80000001, bit_LZCNT)},
      DEMI_FEATURE("avx512f", Avx512),
      DEMI_FEATURE("avx512bw", Avx512),
      DEMI_FEATURE("avx512cd", Avx512),
      DEMI_FEATURE("avx512dq", Avx512),
      DEMI_FEATURE("avx512vl", Avx512),
      DEMI_FEATURE("avx512bf16", Avx512Bf16),
  };
#undef DEMI_FEATURE
  static const Level allowed = highestAllowedLevel();
  return std::ranges::any_of(features, [&](const Feature &feature) {
    return feature.name == llvmName && feature.isPresent &&
           feature.level <= allowed;
  });
}

} // namespace demi
