//===- Movement.cpp - Copies and fills ------------------------------------===//

#include "runtime/cuda/Operator.h"
#include "runtime/format/Buffer.h"

using namespace demi::format;

namespace demi::cuda {
namespace {

class DeviceCopy final : public Operator {
public:
  explicit DeviceCopy(size_t bytes) : bytes(bytes) {}

  void enqueue(std::span<const CUdeviceptr> buffers, CUdeviceptr,
               CUstream stream) override {
    driver().memcpyDtoDAsync(buffers[1], buffers[0], bytes, stream);
  }
  std::string implementation() const override { return "memcpy"; }

private:
  size_t bytes;
};

class ZeroFill final : public Operator {
public:
  explicit ZeroFill(const LaunchT &launch) {
    for (const auto &output : launch.outputs)
      sizes.push_back(byteCount(*output));
  }

  void enqueue(std::span<const CUdeviceptr> buffers, CUdeviceptr,
               CUstream stream) override {
    std::span<const CUdeviceptr> outputs = buffers.last(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i)
      if (sizes[i] > 0)
        driver().memsetD8Async(outputs[i], 0, sizes[i], stream);
  }
  std::string implementation() const override { return "memset"; }

private:
  std::vector<size_t> sizes;
};

} // namespace

std::unique_ptr<Operator> createCopy(const LaunchT &launch) {
  return std::make_unique<DeviceCopy>(byteCount(*launch.outputs[0]));
}

std::unique_ptr<Operator> createZeroFill(const LaunchT &launch) {
  return std::make_unique<ZeroFill>(launch);
}

} // namespace demi::cuda
