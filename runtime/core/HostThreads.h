//===- HostThreads.h - Lends a CPU program's threads ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_HOSTTHREADS_H
#define DEMI_RUNTIME_CORE_HOSTTHREADS_H

#include <cstdint>
#include <functional>

namespace demi {

/// Calls `body(begin, end)` for shares of `count` items, on the team of
/// `threads` that runs CPU programs. Between calls those still hold their
/// cores, so threads of any other pool would have to compete with them. Work on
/// few bytes stays on this thread. `body` must not throw.
void shareAmongCpuTeam(int threads, int64_t count, int64_t bytesPerItem,
                       const std::function<void(int64_t, int64_t)> &body);

} // namespace demi

#endif // DEMI_RUNTIME_CORE_HOSTTHREADS_H
