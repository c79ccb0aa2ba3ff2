//===- PaddedConvolution.cpp - Windows larger than their input ------------===//
//
// When a window is longer than an axis of its input, oneDNN 3.13 can read
// outside the input and give wrong results. With the padding written out, the
// window always fits.
//
//===----------------------------------------------------------------------===//

#include "runtime/cpu/Convolution.h"
#include "runtime/cpu/Sequence.h"
#include "runtime/cpu/Threads.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <cstring>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// (x) -> padded x, or with `crops` (padded x) -> x.
class Frame final : public Operator {
public:
  Frame(const BufferT &x, const BufferT &padded, const WindowT &window,
        bool crops)
      : shape(x.shape), paddedShape(padded.shape), padsBegin(window.pads_begin),
        pixelBytes(shape.back() * elementBytes(x.type)),
        paddedBytes(byteCount(padded)), crops(crops) {}

  void run(void *const *buffers, std::byte *) override {
    auto *x = static_cast<std::byte *>(buffers[crops ? 1 : 0]);
    auto *padded = static_cast<std::byte *>(buffers[crops ? 0 : 1]);
    int64_t pixels =
        elementCount(std::span(shape).subspan(1, padsBegin.size()));
    int64_t sampleBytes = paddedBytes / shape.front();
    parallelFor(shape.front(), sampleBytes, [&](int64_t begin, int64_t end) {
      if (!crops)
        std::memset(padded + begin * sampleBytes, 0,
                    (end - begin) * sampleBytes);
      for (int64_t pixel = begin * pixels; pixel < end * pixels; ++pixel) {
        std::byte *plain = x + pixel * pixelBytes;
        std::byte *framed = padded + paddedPixel(pixel) * pixelBytes;
        std::memcpy(crops ? plain : framed, crops ? framed : plain, pixelBytes);
      }
    });
  }

  std::string implementation() const override { return crops ? "crop" : "pad"; }

private:
  int64_t paddedPixel(int64_t pixel) const {
    int64_t result = 0, stride = 1;
    for (size_t axis = padsBegin.size(); axis > 0; --axis) {
      result += (pixel % shape[axis] + padsBegin[axis - 1]) * stride;
      pixel /= shape[axis];
      stride *= paddedShape[axis];
    }
    return result + pixel * stride;
  }

  std::vector<int64_t> shape, paddedShape, padsBegin;
  int64_t pixelBytes, paddedBytes;
  bool crops;
};

} // namespace

std::unique_ptr<Operator> createPaddedConvolution(const ConvolutionT &op,
                                                  const LaunchT &launch,
                                                  PackedWeights *packed) {
  bool xIsResult = op.direction == Direction::InputGradient;
  const BufferT &x = xIsResult ? *launch.outputs[0] : *launch.inputs[0];
  const BufferT &w = op.direction == Direction::WeightGradient
                         ? *launch.outputs[0]
                         : *launch.inputs[1];
  const WindowT &window = *op.window;

  LaunchT inner = launch;
  BufferT &padded = xIsResult ? *inner.outputs[0] : *inner.inputs[0];
  bool windowFits = true;
  for (size_t i = 0; i < window.dilations.size(); ++i) {
    windowFits &= (w.shape[i + 2] - 1) * window.dilations[i] < x.shape[i + 1];
    padded.shape[i + 1] += window.pads_begin[i] + window.pads_end[i];
  }
  if (windowFits)
    return nullptr;
  if (std::accumulate(padded.shape.begin(), padded.shape.end(), 1.0,
                      std::multiplies<>()) > 0x1p40)
    throw Error("its padding is too large");

  ConvolutionT unpadded = op;
  std::ranges::fill(unpadded.window->pads_begin, 0);
  std::ranges::fill(unpadded.window->pads_end, 0);
  std::unique_ptr<Operator> convolution =
      createDirectConvolution(unpadded, operandsOf(op, inner), packed);
  auto frame = std::make_unique<Frame>(x, padded, window, xIsResult);
  auto sequence = std::make_unique<Sequence>();
  Sequence::Place temporary = sequence->addTemporary(byteCount(padded));
  if (xIsResult) {
    sequence->append(std::move(convolution), {{0}, {1}, temporary});
    sequence->append(std::move(frame), {temporary, {2}});
  } else {
    sequence->append(std::move(frame), {{0}, temporary});
    sequence->append(std::move(convolution), {temporary, {1}, {2}});
  }
  return sequence;
}

} // namespace demi::cpu
