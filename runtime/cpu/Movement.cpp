//===- Movement.cpp - Fills, copies, conversions and scatters -------------===//

#include "runtime/cpu/Lanes.h"
#include "runtime/cpu/Operator.h"
#include "runtime/cpu/Threads.h"

#include <algorithm>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// Shares `count` items among the threads, and calls
/// `body(buffers, begin, end)` for each share.
template <typename Body>
class Loop final : public Operator {
public:
  Loop(const char *name, int64_t count, int64_t bytesPerItem, Body body)
      : name(name), count(count), bytesPerItem(bytesPerItem), body(body) {}

  void run(void *const *buffers, std::byte *) override {
    parallelFor(count, bytesPerItem,
                [&](int64_t begin, int64_t end) { body(buffers, begin, end); });
  }

  std::string implementation() const override { return name; }

private:
  const char *name;
  int64_t count, bytesPerItem;
  Body body;
};

/// Sees the result as `[outer, extent, inner]`, and the updates as
/// `[outer, indexCount, inner]`. A thread owns some rows of the result, and
/// picks out the indices that name them: so no two threads add to one element,
/// and every sum is in the order of the indices.
struct ScatterRows {
  int64_t extent, inner, indexCount;

  DEMI_AVX2 void operator()(void *const *buffers, int64_t begin,
                            int64_t end) const {
    const auto *updates = static_cast<const float *>(buffers[0]);
    const auto *indices = static_cast<const int64_t *>(buffers[1]);
    auto *result = static_cast<float *>(buffers[2]);
    std::memset(result + begin * inner, 0,
                (end - begin) * inner * sizeof(float));
    for (int64_t outer = begin / extent; outer * extent < end; ++outer) {
      for (int64_t i = 0; i < indexCount; ++i) {
        int64_t index = indices[i] < 0 ? indices[i] + extent : indices[i];
        int64_t row =
            outer * extent + std::clamp<int64_t>(index, 0, extent - 1);
        if (row < begin || row >= end)
          continue;
        const float *slice = updates + (outer * indexCount + i) * inner;
        for (int64_t j = 0; j < inner; ++j)
          result[row * inner + j] += slice[j];
      }
    }
  }
};

} // namespace

template <typename Body>
static std::unique_ptr<Operator> createLoop(const char *name, int64_t count,
                                            int64_t bytesPerItem, Body body) {
  return std::make_unique<Loop<Body>>(name, count, bytesPerItem, body);
}

std::unique_ptr<Operator> createZeroFill(const LaunchT &launch) {
  return createLoop("memset", byteCount(*launch.outputs[0]), 1,
                    [output = launch.inputs.size()](
                        void *const *buffers, int64_t begin, int64_t end) {
                      std::memset(static_cast<char *>(buffers[output]) + begin,
                                  0, end - begin);
                    });
}

std::unique_ptr<Operator> createCopy(const LaunchT &launch) {
  return createLoop("memcpy", byteCount(*launch.outputs[0]), 1,
                    [](void *const *buffers, int64_t begin, int64_t end) {
                      std::memcpy(static_cast<char *>(buffers[1]) + begin,
                                  static_cast<char *>(buffers[0]) + begin,
                                  end - begin);
                    });
}

template <ElementType From, ElementType To>
DEMI_AVX2 static void convert(void *const *buffers, int64_t begin,
                              int64_t end) {
  void *source = buffers[0], *destination = buffers[1];
  int64_t i = begin;
  for (; i + laneCount <= end; i += laneCount)
    Lanes<To>::store(Lanes<From>::load(source, i, laneCount), destination, i,
                     laneCount);
  Lanes<To>::store(Lanes<From>::load(source, i, end - i), destination, i,
                   end - i);
}

std::unique_ptr<Operator> createConversion(ElementType from, ElementType to,
                                           int64_t count) {
  using enum ElementType;
  if (to == F32)
    return createLoop("widen", count, sizeof(float),
                      from == F16 ? &convert<F16, F32> : &convert<BF16, F32>);
  return createLoop("round", count, sizeof(float),
                    to == F16 ? &convert<F32, F16> : &convert<F32, BF16>);
}

std::unique_ptr<Operator> createScatterAdd(const ScatterAddT &op,
                                           const LaunchT &launch) {
  std::span<const int64_t> shape = launch.outputs[0]->shape;
  ScatterRows body = {.extent = shape[op.axis],
                      .inner = elementCount(shape.subspan(op.axis + 1)),
                      .indexCount = elementCount(launch.inputs[1]->shape)};
  int64_t rows = elementCount(shape.first(op.axis + 1));
  int64_t bytes = byteCount(*launch.inputs[0]) + byteCount(*launch.outputs[0]);
  return createLoop("rows", rows, bytes / rows, body);
}

} // namespace demi::cpu
