//===- Bench.h - A context on the stand-in driver ---------------*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_STANDIN_BENCH_H
#define DEMI_TEST_UNIT_STANDIN_BENCH_H

#include "test/standin/Probe.h"
#include "test/standin/Setting.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda.h>

#include <vector>

namespace demi::test {

using Floats = std::vector<float>;

inline void succeed(CUresult status) { REQUIRE(status == CUDA_SUCCESS); }

/// The stand-ins have reported `text` since they were last asked.
inline void checkReported(const char *text) {
  CHECK_THAT(standin::takeViolations(),
             Catch::Matchers::ContainsSubstring(text));
}

/// The end of its context frees all that a test has made, and clears a fault.
struct Bench {
  Bench() {
    standin::takeViolations();
    CUcontext context;
    succeed(cuInit(0));
    succeed(cuDevicePrimaryCtxRetain(&context, 0));
    succeed(cuCtxPushCurrent(context));
    succeed(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  }
  ~Bench() {
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(0);
  }

  CUdeviceptr allocate(size_t floats) {
    CUdeviceptr address;
    succeed(cuMemAlloc(&address, 4 * floats));
    return address;
  }
  CUdeviceptr upload(const Floats &values) {
    CUdeviceptr address = allocate(values.size());
    succeed(
        cuMemcpyHtoDAsync(address, values.data(), 4 * values.size(), stream));
    succeed(cuStreamSynchronize(stream));
    return address;
  }
  Floats download(CUdeviceptr address, size_t floats) {
    Floats values(floats);
    succeed(cuMemcpyDtoHAsync(values.data(), address, 4 * floats, stream));
    succeed(cuStreamSynchronize(stream));
    return values;
  }

  CUstream stream;
};

} // namespace demi::test

#endif // DEMI_TEST_UNIT_STANDIN_BENCH_H
