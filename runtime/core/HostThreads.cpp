//===- HostThreads.cpp - Lends a CPU program's threads --------------------===//

#include "runtime/core/HostThreads.h"

#ifdef DEMI_HAS_CPU_BACKEND
#include "runtime/cpu/Threads.h"
#endif

namespace demi {

void shareAmongCpuTeam(int threads, int64_t count, int64_t bytesPerItem,
                       const std::function<void(int64_t, int64_t)> &body) {
#ifdef DEMI_HAS_CPU_BACKEND
  cpu::TeamScope team(threads);
  cpu::parallelFor(count, bytesPerItem, body);
#else
  body(0, count);
#endif
}

} // namespace demi
