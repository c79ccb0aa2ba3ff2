//===- Device.h - One GPU and its primary context ---------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_DEVICE_H
#define DEMI_RUNTIME_CUDA_DEVICE_H

#include "runtime/cuda/Driver.h"

namespace demi::cuda {

/// Throws a `demi::Error` if the driver is missing or cannot start.
int countDevices();

/// A GPU. Finding one takes none of its memory.
struct Device {
  /// Throws a `demi::Error` that says what is missing.
  explicit Device(int ordinal);

  /// As in "GPU 0 (NVIDIA H100, sm_90)".
  std::string describe() const;

  int ordinal;
  CUdevice handle = 0;
  std::string name;
  /// 90 for sm_90.
  int architecture = 0;
};

/// The primary context, which NVIDIA's libraries use too.
class Context {
public:
  explicit Context(const Device &device);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context();

  CUcontext get() const { return context; }

private:
  CUdevice device;
  CUcontext context = nullptr;
};

/// Makes a context current, and then gives the thread its own back.
class ContextScope {
public:
  explicit ContextScope(const Context &context);
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

private:
  bool isPushed;
};

/// Null if the current GPU has too little free.
DeviceMemory tryAllocate(size_t bytes);
/// If the GPU has too little free, the error gives both amounts and `purpose`.
DeviceMemory allocate(size_t bytes, const std::string &purpose);
/// Throws that error.
[[noreturn]] void failToAllocate(size_t bytes, const std::string &purpose);

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_DEVICE_H
