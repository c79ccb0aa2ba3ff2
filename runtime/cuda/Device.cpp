//===- Device.cpp - One GPU and its primary context -----------------------===//

#include "runtime/cuda/Device.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace demi::cuda {

constexpr size_t mebibyte = size_t{1} << 20;

int countDevices() {
  CUresult status = driver().init.unchecked(0);
  if (status == CUDA_ERROR_NO_DEVICE)
    return 0;
  if (status != CUDA_SUCCESS)
    throw Error("the NVIDIA driver cannot start: " + describe(status) +
                "\nnote: see whether 'nvidia-smi' works; a driver that has "
                "just been updated needs a restart");
  int count = 0;
  driver().deviceGetCount(&count);
  return count;
}

Device::Device(int ordinal) : ordinal(ordinal) {
  int count = countDevices();
  if (ordinal < 0 || ordinal >= count) {
    std::string message =
        count == 0
            ? "the program needs an NVIDIA GPU, and the driver finds none\n"
              "note: run it on a machine that has one, or compile the model "
              "with '--target cpu'"
            : "there is no GPU " + std::to_string(ordinal) +
                  ": the driver finds " + std::to_string(count) +
                  "\nnote: --device counts from 0";
    if (const char *visible = std::getenv("CUDA_VISIBLE_DEVICES"))
      message += "\nnote: CUDA_VISIBLE_DEVICES is " + quoted(visible);
    throw Error(message);
  }

  driver().deviceGet(&handle, ordinal);
  std::array<char, 256> text = {};
  driver().deviceGetName(text.data(), text.size() - 1, handle);
  name = escaped(text.data());
  int major = 0, minor = 0;
  driver().deviceGetAttribute(
      &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle);
  driver().deviceGetAttribute(
      &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle);
  architecture = 10 * major + minor;
}

std::string Device::describe() const {
  return "GPU " + std::to_string(ordinal) + " (" + name + ", sm_" +
         std::to_string(architecture) + ")";
}

Context::Context(const Device &device) : device(device.handle) {
  CUresult status = driver().primaryCtxRetain.unchecked(&context, this->device);
  if (status != CUDA_SUCCESS)
    throw Error("cannot use " + device.describe() + ": " + describe(status) +
                "\nnote: 'nvidia-smi' shows whether another process holds it; "
                "--device chooses another");
}

Context::~Context() { driver().primaryCtxRelease.unchecked(device); }

// Destructors open a scope too, so this cannot throw. If it fails, so does the
// first call that needs the context.
ContextScope::ContextScope(const Context &context)
    : isPushed(driver().ctxPushCurrent.unchecked(context.get()) ==
               CUDA_SUCCESS) {}

ContextScope::~ContextScope() {
  CUcontext context = nullptr;
  if (isPushed)
    driver().ctxPopCurrent.unchecked(&context);
}

DeviceMemory tryAllocate(size_t bytes) {
  CUdeviceptr address = 0;
  // The driver refuses to allocate nothing.
  CUresult status =
      driver().memAlloc.unchecked(&address, std::max<size_t>(bytes, 1));
  DeviceMemory memory;
  if (status != CUDA_ERROR_OUT_OF_MEMORY) {
    check(status, driver().memAlloc.name);
    *memory.out() = address;
  }
  return memory;
}

DeviceMemory allocate(size_t bytes, const std::string &purpose) {
  DeviceMemory memory = tryAllocate(bytes);
  if (!memory.get())
    failToAllocate(bytes, purpose);
  return memory;
}

void failToAllocate(size_t bytes, const std::string &purpose) {
  size_t free = 0, total = 0;
  driver().memGetInfo(&free, &total);
  throw Error("the program needs " +
              std::to_string((bytes + mebibyte - 1) / mebibyte) +
              " MiB of GPU memory for " + purpose + ", and " +
              std::to_string(free / mebibyte) + " MiB of the GPU's " +
              std::to_string(total / mebibyte) +
              " MiB are free\nnote: use a smaller batch, or a GPU with more "
              "free memory");
}

} // namespace demi::cuda
