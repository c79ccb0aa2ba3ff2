//===- Context.cpp - Symbols, errors, devices and the primary context -----===//

#include "test/standin/driver/Driver.h"

#include <cudaTypedefs.h>

#include <cstdio>
#include <mutex>

using namespace demi::standin;

struct CUctx_st {
  CUdevice device = 0;
  int retains = 0;
  CUresult fault = CUDA_SUCCESS;
};

static std::recursive_mutex driverLock;
static bool isInitialized;
static CUctx_st primary;
/// There is one context, so a thread's stack of them is only a number.
static thread_local int pushes;

void demi::standin::withLock(Body body) {
  std::lock_guard lock(driverLock);
  body();
}

CUresult demi::standin::callWithoutContext(std::string_view function,
                                           Body body) {
  function = function.substr(0, function.find("_v"));
  count(function);
  try {
    withLock(body);
    return CUDA_SUCCESS;
  } catch (const Violation &violation) {
    report(function, violation);
    return violation.status;
  }
}

CUresult demi::standin::call(std::string_view function, Body body) {
  return callWithoutContext(function, [&] {
    requireContext();
    body();
  });
}

void demi::standin::requireContext() {
  std::lock_guard lock(driverLock);
  if (!pushes || !primary.retains)
    throw Violation("no context is current", CUDA_ERROR_INVALID_CONTEXT);
  if (primary.fault)
    throw Violation("", primary.fault);
}

void demi::standin::faultDevice(std::string_view work, const Violation &fault) {
  report(work, fault);
  primary.fault = fault.status == CUDA_ERROR_INVALID_VALUE
                      ? CUDA_ERROR_LAUNCH_FAILED
                      : fault.status;
  throw Violation("", primary.fault);
}

int demi::standin::computeCapability() {
  return setting("DEMI_STAND_IN_CAPABILITY", 90);
}

int demi::standin::driverVersion() {
  return setting("DEMI_STAND_IN_DRIVER", 13000);
}

static int deviceCount() { return setting("DEMI_STAND_IN_DEVICES", 1); }

static int physical(CUdevice device) {
  return setting("CUDA_VISIBLE_DEVICES", 0) + device;
}

int demi::standin::physicalDevice() { return physical(primary.device); }

static void requireDevice(CUdevice device) {
  if (!isInitialized)
    throw Violation("cuInit must come first", CUDA_ERROR_NOT_INITIALIZED);
  if (device < 0 || device >= deviceCount())
    throw Violation(describe("there is no device {}", device),
                    CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuInit(unsigned flags) {
  return callWithoutContext(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    isInitialized = deviceCount() > 0;
    if (!isInitialized)
      throw Violation("", CUDA_ERROR_NO_DEVICE);
  });
}

CUresult cuDriverGetVersion(int *version) {
  return callWithoutContext(__func__, [&] { *version = driverVersion(); });
}

CUresult cuDeviceGetCount(int *devices) {
  return callWithoutContext(__func__, [&] {
    requireDevice(0);
    *devices = deviceCount();
  });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return callWithoutContext(__func__, [&] {
    requireDevice(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  return callWithoutContext(__func__, [&] {
    requireDevice(device);
    std::snprintf(name, length, "Stand-in, not a GPU");
  });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return callWithoutContext(__func__, [&] {
    requireDevice(device);
    *uuid = {{static_cast<char>(physical(device))}};
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  return callWithoutContext(__func__, [&] {
    requireDevice(device);
    bool isMajor = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(isMajor ||
                attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            "the stand-in lacks the attribute {}", attribute);
    *value = isMajor ? computeCapability() / 10 : computeCapability() % 10;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return callWithoutContext(__func__, [&] {
    requireDevice(device);
    require(!primary.retains || primary.device == device,
            "the stand-in has one context at a time");
    primary.device = device;
    ++primary.retains;
    *context = &primary;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return callWithoutContext(__func__, [&] {
    if (!primary.retains || primary.device != device)
      throw Violation("the context is not retained",
                      CUDA_ERROR_INVALID_CONTEXT);
    if (--primary.retains)
      return;
    releaseStreams();
    releaseGraphs();
    releaseModules();
    releaseMemory();
    primary = {};
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return callWithoutContext(__func__, [&] {
    if (context != &primary || !primary.retains)
      throw Violation("that is no live context", CUDA_ERROR_INVALID_CONTEXT);
    ++pushes;
  });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return callWithoutContext(__func__, [&] {
    if (!pushes)
      throw Violation("no context is current", CUDA_ERROR_INVALID_CONTEXT);
    --pushes;
    if (context)
      *context = &primary;
  });
}

namespace {
struct ErrorText {
  CUresult status;
  const char *name, *meaning;
};
} // namespace

static CUresult findErrorText(CUresult status, const char *ErrorText::*field,
                              const char **text) {
#define ERROR(name, meaning)                                                   \
  {                                                                            \
    CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning                            \
  }
  static constexpr ErrorText texts[] = {
      {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
      ERROR(INVALID_VALUE, "invalid argument"),
      ERROR(OUT_OF_MEMORY, "out of memory"),
      ERROR(NOT_INITIALIZED, "initialization error"),
      ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
      ERROR(INVALID_DEVICE, "invalid device ordinal"),
      ERROR(INVALID_CONTEXT, "invalid device context"),
      ERROR(INVALID_PTX, "a PTX JIT compilation failed"),
      ERROR(UNSUPPORTED_PTX_VERSION, "the PTX has an unsupported version"),
      ERROR(FILE_NOT_FOUND, "file not found"),
      ERROR(INVALID_HANDLE, "invalid resource handle"),
      ERROR(ILLEGAL_STATE, "the operation cannot be performed in this state"),
      ERROR(NOT_FOUND, "named symbol not found"),
      ERROR(NOT_READY, "device not ready"),
      ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
      ERROR(MISALIGNED_ADDRESS, "misaligned address"),
      ERROR(LAUNCH_FAILED, "unspecified launch failure"),
      ERROR(NOT_SUPPORTED, "operation not supported"),
      ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted in a capture"),
      ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error ended the capture"),
      ERROR(STREAM_CAPTURE_MERGE, "operation would merge two captures"),
      ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
      ERROR(STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
      ERROR(STREAM_CAPTURE_ISOLATION, "dependency on uncaptured work"),
      ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
      ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
      ERROR(UNKNOWN, "unknown error")};
#undef ERROR
  *text = nullptr;
  for (const ErrorText &known : texts)
    if (known.status == status)
      *text = known.*field;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult status, const char **name) {
  return findErrorText(status, &ErrorText::name, name);
}

CUresult cuGetErrorString(CUresult status, const char **meaning) {
  return findErrorText(status, &ErrorText::meaning, meaning);
}

/// The real driver would take the caller's arguments for other ones.
static CUresult otherSignature() {
  return callWithoutContext("cuGetProcAddress", [] {
    throw Violation("the version asked for gave a function whose signature is "
                    "not the one in cuda.h",
                    CUDA_ERROR_NOT_SUPPORTED);
  });
}

namespace {
struct Symbol {
  std::string_view name;
  int version;
  void *address;
};
} // namespace

// Each name's versions are in rising order. The cast proves that the function
// in cuda.h has that version's signature.
#define SYMBOL(name, version)                                                  \
  {#name, version,                                                             \
   reinterpret_cast<void *>(static_cast<PFN_##name##_v##version>(name))}
#define OTHER(name, version)                                                   \
  {#name, version, reinterpret_cast<void *>(otherSignature)}
static const Symbol symbols[] = {
    OTHER(cuCtxPopCurrent, 2000),
    SYMBOL(cuCtxPopCurrent, 4000),
    OTHER(cuCtxPushCurrent, 2000),
    SYMBOL(cuCtxPushCurrent, 4000),
    SYMBOL(cuDeviceGet, 2000),
    SYMBOL(cuDeviceGetAttribute, 2000),
    SYMBOL(cuDeviceGetCount, 2000),
    SYMBOL(cuDeviceGetName, 2000),
    OTHER(cuDeviceGetUuid, 9020),
    SYMBOL(cuDeviceGetUuid, 11040),
    OTHER(cuDevicePrimaryCtxRelease, 7000),
    SYMBOL(cuDevicePrimaryCtxRelease, 11000),
    SYMBOL(cuDevicePrimaryCtxRetain, 7000),
    SYMBOL(cuDriverGetVersion, 2020),
    SYMBOL(cuEventCreate, 2000),
    OTHER(cuEventDestroy, 2000),
    SYMBOL(cuEventDestroy, 4000),
    OTHER(cuEventElapsedTime, 2000),
    SYMBOL(cuEventElapsedTime, 12080),
    SYMBOL(cuEventQuery, 2000),
    SYMBOL(cuEventRecord, 2000),
    SYMBOL(cuEventRecordWithFlags, 11010),
    SYMBOL(cuEventSynchronize, 2000),
    SYMBOL(cuGetErrorName, 6000),
    SYMBOL(cuGetErrorString, 6000),
    SYMBOL(cuGraphAddChildGraphNode, 10000),
    SYMBOL(cuGraphDestroy, 10000),
    SYMBOL(cuGraphExecDestroy, 10000),
    SYMBOL(cuGraphInstantiateWithFlags, 11040),
    SYMBOL(cuGraphLaunch, 10000),
    SYMBOL(cuGraphUpload, 11010),
    SYMBOL(cuInit, 2000),
    SYMBOL(cuLaunchKernel, 4000),
    OTHER(cuMemAlloc, 2000),
    SYMBOL(cuMemAlloc, 3020),
    OTHER(cuMemFree, 2000),
    SYMBOL(cuMemFree, 3020),
    SYMBOL(cuMemFreeHost, 2000),
    OTHER(cuMemGetInfo, 2000),
    SYMBOL(cuMemGetInfo, 3020),
    SYMBOL(cuMemHostAlloc, 2020),
    OTHER(cuMemcpyDtoDAsync, 3000),
    SYMBOL(cuMemcpyDtoDAsync, 3020),
    OTHER(cuMemcpyDtoHAsync, 2000),
    SYMBOL(cuMemcpyDtoHAsync, 3020),
    OTHER(cuMemcpyHtoDAsync, 2000),
    SYMBOL(cuMemcpyHtoDAsync, 3020),
    SYMBOL(cuMemsetD8Async, 3020),
    SYMBOL(cuMemsetD16Async, 3020),
    SYMBOL(cuMemsetD32Async, 3020),
    SYMBOL(cuModuleGetFunction, 2000),
    SYMBOL(cuModuleLoadData, 2000),
    SYMBOL(cuModuleLoadDataEx, 2010),
    SYMBOL(cuModuleUnload, 2000),
    OTHER(cuStreamBeginCapture, 10000),
    SYMBOL(cuStreamBeginCapture, 10010),
    SYMBOL(cuStreamCreate, 2000),
    OTHER(cuStreamDestroy, 2000),
    SYMBOL(cuStreamDestroy, 4000),
    SYMBOL(cuStreamEndCapture, 10000),
    OTHER(cuStreamGetCaptureInfo, 10010),
    SYMBOL(cuStreamGetCaptureInfo, 12030),
    SYMBOL(cuStreamSynchronize, 2000),
    OTHER(cuStreamUpdateCaptureDependencies, 11030),
    SYMBOL(cuStreamUpdateCaptureDependencies, 12030),
    SYMBOL(cuStreamWaitEvent, 3020)};
#undef SYMBOL
#undef OTHER

CUresult cuGetProcAddress(const char *name, void **address, int version,
                          cuuint64_t flags,
                          CUdriverProcAddressQueryResult *result) {
  return callWithoutContext(__func__, [&] {
    require(version <= driverVersion(), "version {} of {} is above {}", version,
            name, driverVersion());
    require(flags <= CU_GET_PROC_ADDRESS_LEGACY_STREAM,
            "the stand-in has no per-thread streams");
    auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *address = nullptr;
    for (const Symbol &symbol : symbols) {
      if (symbol.name != name)
        continue;
      if (symbol.version <= version)
        *address = symbol.address;
      outcome = *address ? CU_GET_PROC_ADDRESS_SUCCESS
                         : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (result)
      *result = outcome;
  });
}
