//===- Driver.h - The CUDA driver, loaded on demand -------------*- C++ -*-===//
//
//   Stream stream;
//   driver().streamCreate(stream.out(), CU_STREAM_NON_BLOCKING);
//
// Each call throws `demi::Error` unless it succeeds.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CUDA_DRIVER_H
#define DEMI_RUNTIME_CUDA_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>
#include <string>
#include <utility>

// The driver keeps every signature that a function has ever had, and picks one
// by version. Naming the version once gives both the type and the request.
#define DEMI_DRIVER_FUNCTIONS(X)                                               \
  X(getErrorName, cuGetErrorName, 6000)                                        \
  X(getErrorString, cuGetErrorString, 6000)                                    \
  X(init, cuInit, 2000)                                                        \
  X(deviceGetCount, cuDeviceGetCount, 2000)                                    \
  X(deviceGet, cuDeviceGet, 2000)                                              \
  X(deviceGetName, cuDeviceGetName, 2000)                                      \
  X(deviceGetUuid, cuDeviceGetUuid, 11040)                                     \
  X(deviceGetAttribute, cuDeviceGetAttribute, 2000)                            \
  X(primaryCtxRetain, cuDevicePrimaryCtxRetain, 7000)                          \
  X(primaryCtxRelease, cuDevicePrimaryCtxRelease, 11000)                       \
  X(ctxPushCurrent, cuCtxPushCurrent, 4000)                                    \
  X(ctxPopCurrent, cuCtxPopCurrent, 4000)                                      \
  X(memGetInfo, cuMemGetInfo, 3020)                                            \
  X(memAlloc, cuMemAlloc, 3020)                                                \
  X(memFree, cuMemFree, 3020)                                                  \
  X(memHostAlloc, cuMemHostAlloc, 2020)                                        \
  X(memFreeHost, cuMemFreeHost, 2000)                                          \
  X(memcpyHtoDAsync, cuMemcpyHtoDAsync, 3020)                                  \
  X(memcpyDtoHAsync, cuMemcpyDtoHAsync, 3020)                                  \
  X(memcpyDtoDAsync, cuMemcpyDtoDAsync, 3020)                                  \
  X(memsetD8Async, cuMemsetD8Async, 3020)                                      \
  X(memsetD16Async, cuMemsetD16Async, 3020)                                    \
  X(memsetD32Async, cuMemsetD32Async, 3020)                                    \
  X(moduleLoadDataEx, cuModuleLoadDataEx, 2010)                                \
  X(moduleGetFunction, cuModuleGetFunction, 2000)                              \
  X(moduleUnload, cuModuleUnload, 2000)                                        \
  X(launchKernel, cuLaunchKernel, 4000)                                        \
  X(streamCreate, cuStreamCreate, 2000)                                        \
  X(streamDestroy, cuStreamDestroy, 4000)                                      \
  X(streamSynchronize, cuStreamSynchronize, 2000)                              \
  X(streamWaitEvent, cuStreamWaitEvent, 3020)                                  \
  X(streamBeginCapture, cuStreamBeginCapture, 10010)                           \
  X(streamEndCapture, cuStreamEndCapture, 10000)                               \
  X(streamGetCaptureInfo, cuStreamGetCaptureInfo, 12030)                       \
  X(streamUpdateCaptureDependencies, cuStreamUpdateCaptureDependencies, 12030) \
  X(eventCreate, cuEventCreate, 2000)                                          \
  X(eventDestroy, cuEventDestroy, 4000)                                        \
  X(eventRecord, cuEventRecord, 2000)                                          \
  X(eventRecordWithFlags, cuEventRecordWithFlags, 11010)                       \
  X(eventQuery, cuEventQuery, 2000)                                            \
  X(eventSynchronize, cuEventSynchronize, 2000)                                \
  X(eventElapsedTime, cuEventElapsedTime, 12080)                               \
  X(graphAddChildGraphNode, cuGraphAddChildGraphNode, 10000)                   \
  X(graphInstantiate, cuGraphInstantiateWithFlags, 11040)                      \
  X(graphUpload, cuGraphUpload, 11010)                                         \
  X(graphLaunch, cuGraphLaunch, 10000)                                         \
  X(graphDestroy, cuGraphDestroy, 10000)                                       \
  X(graphExecDestroy, cuGraphExecDestroy, 10000)

namespace demi::cuda {

/// As in "out of memory (CUDA_ERROR_OUT_OF_MEMORY)".
std::string describe(CUresult status);

/// Throws a `demi::Error` that names the function, unless it succeeded.
void check(CUresult status, const char *function);

template <typename Pointer>
struct DriverFunction;

template <typename... Arguments>
struct DriverFunction<CUresult (*)(Arguments...)> {
  void operator()(Arguments... arguments) const {
    check(unchecked(arguments...), name);
  }

  const char *name;
  /// For destructors, and for callers that explain a status themselves.
  CUresult (*unchecked)(Arguments...) = nullptr;
};

struct Driver {
#define DEMI_DECLARE(member, symbol, version)                                  \
  DriverFunction<PFN_##symbol##_v##version> member{#symbol};
  DEMI_DRIVER_FUNCTIONS(DEMI_DECLARE)
#undef DEMI_DECLARE

  /// The newest CUDA that it supports, such as 13000 for 13.0.
  int version = 0;
};

/// Loads the driver on first use. Throws if it is missing or too old.
const Driver &driver();

/// A handle that `Release`, a member of `Driver`, frees.
template <typename Handle, auto Release>
class Owned {
public:
  Owned() = default;
  Owned(Owned &&other) noexcept : handle(std::exchange(other.handle, {})) {}
  Owned &operator=(Owned &&other) noexcept {
    std::swap(handle, other.handle);
    return *this;
  }
  /// It fails only in a context that an error, already thrown, has ended.
  ~Owned() {
    if (handle)
      (driver().*Release).unchecked(handle);
  }

  Handle get() const { return handle; }
  /// For the call that creates it.
  Handle *out() { return &handle; }

private:
  Handle handle = {};
};

using DeviceMemory = Owned<CUdeviceptr, &Driver::memFree>;
using PinnedMemory = Owned<void *, &Driver::memFreeHost>;
using Module = Owned<CUmodule, &Driver::moduleUnload>;
using Stream = Owned<CUstream, &Driver::streamDestroy>;
using Event = Owned<CUevent, &Driver::eventDestroy>;
using Graph = Owned<CUgraph, &Driver::graphDestroy>;
using GraphExec = Owned<CUgraphExec, &Driver::graphExecDestroy>;

/// A stream that does not wait for the legacy default stream.
Stream createStream();
Event createEvent(CUevent_flags flags);
/// Between two events that have happened.
double secondsBetween(const Event &start, const Event &end);

/// The libraries take device addresses as pointers.
inline void *asPointer(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_DRIVER_H
