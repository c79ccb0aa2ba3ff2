//===- StandIn.h - What the stand-in driver offers libraries ----*- C++ -*-===//
//
// The stand-ins for cuBLASLt and cuDNN check a call's arguments, and hand its
// arithmetic to the driver's stand-in as `Work`:
//
//   return guard("cublasLtMatmul", CUBLAS_STATUS_INVALID_VALUE, [&] {
//     require(ld >= rows, "the leading dimension {} is below {}", ld, rows);
//     enqueue(stream, {"cublasLtMatmul", {a, b}, {d}, [=] { ... }});
//   });
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_TEST_STANDIN_STANDIN_H
#define DEMI_TEST_STANDIN_STANDIN_H

#include <cuda.h>
#include <library_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace demi::standin {

/// The caller broke a contract of CUDA's.
class Violation : public std::runtime_error {
public:
  explicit Violation(const std::string &message,
                     CUresult status = CUDA_ERROR_INVALID_VALUE)
      : std::runtime_error(message), status(status) {}

  CUresult status;
};

/// Puts the next argument in place of each `{}`. It compiles in a fraction of
/// the time of `std::format`.
template <typename... Arguments>
std::string describe(std::string_view text, const Arguments &...arguments) {
  std::ostringstream stream;
  [[maybe_unused]] auto put = [&](const auto &argument) {
    size_t place = text.find("{}");
    stream << text.substr(0, place) << argument;
    text.remove_prefix(place + 2);
  };
  (put(arguments), ...);
  stream << text;
  return stream.str();
}

template <typename... Arguments>
void require(bool holds, std::string_view text, const Arguments &...arguments) {
  if (!holds)
    throw Violation(describe(text, arguments...));
}

/// Prints and records the violation, unless its message is empty: that is a
/// failure which is not the caller's fault, or has been reported before.
void report(std::string_view function, const Violation &violation);

/// Adds one to a count that tests can read; see Probe.h.
void count(std::string_view event);

/// Runs the body of an API function. Success is 0 in all of CUDA's libraries.
template <typename Status, typename Body>
Status guard(std::string_view function, Status failure, Body body) {
  count(function);
  try {
    body();
    return Status(0);
  } catch (const Violation &violation) {
    report(function, violation);
    return failure;
  }
}

/// Bytes of device memory. Host code that follows such an address crashes.
struct Range {
  Range() = default;
  Range(CUdeviceptr address, size_t bytes) : address(address), bytes(bytes) {}
  Range(const void *address, size_t bytes)
      : Range(reinterpret_cast<CUdeviceptr>(address), bytes) {}

  bool overlaps(Range other) const {
    return bytes && other.bytes && address < other.address + other.bytes &&
           other.address < address + bytes;
  }

  CUdeviceptr address = 0;
  size_t bytes = 0;
};

/// Where the range's bytes really are. Throws unless one live allocation holds
/// it, or it is empty. Only running work should look at them.
std::byte *hostView(Range range);

/// Fills the range with NaNs, as work should do to its work space.
void poison(Range range);

struct Work {
  std::string name;
  /// What `run` touches, from which races are found. A range that it both reads
  /// and writes need only be among the writes.
  std::vector<Range> reads, writes;
  /// Runs as late as the stream allows, and again at each replay of a graph, so
  /// it must own what it uses. A `Violation` from it is a fault of the device,
  /// which every later call returns.
  std::function<void()> run;
  /// How far it moves the made-up clock that events read.
  int microseconds = 10;
  /// For work that waits for other processes. From when its turn comes, it is
  /// asked until it says that `run` may go ahead.
  std::function<bool()> isReady = {};
};

/// Checks the ranges, and adds the work to the stream or to its capture.
void enqueue(CUstream stream, Work work);

/// Throws unless a context is current and its device has not faulted.
void requireContext();

/// For calls that may allocate or synchronize: if this thread is capturing,
/// ruins the capture and throws.
void forbidDuringCapture(std::string_view what);

bool isCapturing(CUstream stream);

/// Which of the machine's devices is current. The first that a process sees is
/// the one that `CUDA_VISIBLE_DEVICES` begins with.
int physicalDevice();

/// The current device's, such as 90.
int computeCapability();

/// A switch from the environment, which is read anew each time.
int64_t setting(const char *name, int64_t otherwise);

/// These take `CUDA_R_32F`, `CUDA_R_16F` and `CUDA_R_16BF`.
size_t sizeOf(cudaDataType type);
/// All the elements of a range.
std::vector<float> loadFloats(Range range, cudaDataType type);
/// Rounds to nearest even, and stores from `address` on.
void storeFloats(CUdeviceptr address, cudaDataType type, const float *values,
                 size_t count);
float roundTo(cudaDataType type, float value);

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_STANDIN_H
