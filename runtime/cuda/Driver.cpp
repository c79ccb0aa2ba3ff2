//===- Driver.cpp - The CUDA driver, loaded on demand ---------------------===//

#include "runtime/cuda/Driver.h"

#include "runtime/cuda/SharedLibrary.h"
#include "runtime/format/Error.h"

namespace demi::cuda {

/// What the CUDA 13 libraries need. It also reads all PTX that demi writes.
constexpr int oldestVersion = 13000;

std::string describe(CUresult status) {
  const char *name = nullptr, *text = nullptr;
  if (driver().getErrorName.unchecked(status, &name) != CUDA_SUCCESS ||
      driver().getErrorString.unchecked(status, &text) != CUDA_SUCCESS)
    return "CUDA error " + std::to_string(status);
  return std::string(text) + " (" + name + ")";
}

void check(CUresult status, const char *function) {
  if (status == CUDA_SUCCESS)
    return;
  // A kernel's fault is reported by whichever call comes next.
  bool isFault = status == CUDA_ERROR_ILLEGAL_ADDRESS ||
                 status == CUDA_ERROR_MISALIGNED_ADDRESS ||
                 status == CUDA_ERROR_ILLEGAL_INSTRUCTION ||
                 status == CUDA_ERROR_LAUNCH_FAILED;
  throw Error(std::string(function) + " failed: " + describe(status) +
              (isFault ? "\nnote: with DEMI_CUDA_GRAPH=off, this error names "
                         "the launch at fault"
                       : ""));
}

static Driver loadDriver() {
  const std::string remedy = "install NVIDIA's driver, release 580 or later; "
                             "or compile the model with '--target cpu'";
  SharedLibrary library("libcuda.so.1", "the NVIDIA driver", remedy);

  Driver table;
  // It has had one signature, and every driver has it.
  CUresult status = library.get<PFN_cuDriverGetVersion_v2020>(
      "cuDriverGetVersion")(&table.version);
  if (status != CUDA_SUCCESS)
    throw Error("the program needs the NVIDIA driver, but " + library.path() +
                (status == CUDA_ERROR_STUB_LIBRARY
                     ? " is only the toolkit's stub"
                     : " answers with error " + std::to_string(status)) +
                "\nnote: " + remedy);
  if (table.version < oldestVersion)
    throw Error("the NVIDIA driver is too old: it supports CUDA " +
                std::to_string(table.version / 1000) + "." +
                std::to_string(table.version % 1000 / 10) +
                ", and the program needs CUDA 13.0\nnote: " + remedy);

  auto getAddress =
      library.get<PFN_cuGetProcAddress_v12000>("cuGetProcAddress_v2");
  auto resolve = [&](auto &function, int version) {
    void *address = nullptr;
    CUdriverProcAddressQueryResult found = {};
    // A missing symbol is a success with no address.
    if (getAddress(function.name, &address, version,
                   CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found) != CUDA_SUCCESS ||
        !address)
      throw Error("the NVIDIA driver " + library.path() + " lacks " +
                  function.name + "\nnote: " + remedy);
    function.unchecked =
        reinterpret_cast<decltype(function.unchecked)>(address);
  };
#define DEMI_RESOLVE(member, symbol, version) resolve(table.member, version);
  DEMI_DRIVER_FUNCTIONS(DEMI_RESOLVE)
#undef DEMI_RESOLVE
  return table;
}

const Driver &driver() {
  static const Driver table = loadDriver();
  return table;
}

Stream createStream() {
  Stream stream;
  driver().streamCreate(stream.out(), CU_STREAM_NON_BLOCKING);
  return stream;
}

Event createEvent(CUevent_flags flags) {
  Event event;
  driver().eventCreate(event.out(), flags);
  return event;
}

double secondsBetween(const Event &start, const Event &end) {
  float milliseconds = 0;
  driver().eventElapsedTime(&milliseconds, start.get(), end.get());
  return 1e-3 * milliseconds;
}

} // namespace demi::cuda
