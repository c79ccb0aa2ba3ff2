//===- Kernels.cpp - Kernels for the programs of the tests ----------------===//

#include <cstdint>
#include <sys/syscall.h>
#include <unistd.h>

/// (x) -> y, with y += x / 2: a task done twice or not at all shows.
extern "C" void addHalf(void *const *buffers, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i)
    static_cast<float *>(buffers[1])[i] +=
        static_cast<float *>(buffers[0])[i] / 2;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void GOMP_barrier();

/// () -> the thread that did each task. There must be one for each thread. It
/// waits for them all, since a quick thread would take a late one's task.
extern "C" void recordThread(void *const *buffers, int64_t begin, int64_t end) {
  GOMP_barrier();
  for (int64_t i = begin; i < end; ++i)
    static_cast<int64_t *>(buffers[0])[i] = syscall(SYS_gettid);
}
