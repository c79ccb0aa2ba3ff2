//===- Gpus.cpp - How ranks use their GPUs --------------------------------===//

#include "runtime/core/Gpus.h"

#include "runtime/format/Error.h"

#ifdef DEMI_HAS_CUDA_BACKEND
#include "runtime/cuda/Device.h"
#endif

#include <algorithm>
#include <cstdlib>
#include <string_view>

int demi::findGpuOfRank(int localRank) {
#ifdef DEMI_HAS_CUDA_BACKEND
  try {
    return localRank % std::max(cuda::countDevices(), 1);
  } catch (const Error &) {
    return 0;
  }
#else
  return 0;
#endif
}

bool demi::isNcclForced() {
  const char *setting = std::getenv("DEMI_CUDA_NCCL");
  return setting && *setting && std::string_view(setting) != "0";
}
