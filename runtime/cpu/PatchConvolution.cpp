//===- PatchConvolution.cpp - Convolutions of small images ----------------===//
//
// oneDNN's convolutions loop along the rows of an image and want the weights in
// a layout of their own. Deep in a network the rows are a few elements long and
// the weights are larger than the activations, so both cost dearly. There it is
// cheaper to copy the activations instead: into a matrix with one patch per
// row, in the weights' own order, which turns the launch into one matrix
// product.
//
//===----------------------------------------------------------------------===//

#include "runtime/cpu/Convolution.h"
#include "runtime/cpu/Sequence.h"
#include "runtime/cpu/Threads.h"
#include "runtime/format/Buffer.h"

#include <array>
#include <emmintrin.h>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// `[N, spatial..., C] -> [N * positions of y, C * positions of the kernel]`.
template <typename Element>
class Unfold final : public Operator {
public:
  Unfold(const WindowT &window, const BufferT &x, const BufferT &w,
         const BufferT &y);

  void run(void *const *buffers, std::byte *) override {
    parallelFor(rows, channels * taps * sizeof(Element),
                [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row)
                    copyPatch(static_cast<const Element *>(buffers[0]),
                              static_cast<Element *>(buffers[1]), row);
                });
  }

  std::string implementation() const override { return "unfold"; }

private:
  void copyPatch(const Element *x, Element *patches, int64_t row) const;

  static constexpr int64_t inPadding = -1;

  int64_t channels, taps, sampleSize, rows;
  /// For each position of y and each tap, where its channels start in a sample.
  std::vector<int64_t> starts;
  /// What a tap in the padding reads.
  std::vector<Element> zeros;
};

} // namespace

static std::span<const int64_t> spatialAxes(const BufferT &activations) {
  return std::span(activations.shape).subspan(1, activations.shape.size() - 2);
}

template <typename Element>
Unfold<Element>::Unfold(const WindowT &window, const BufferT &x,
                        const BufferT &w, const BufferT &y)
    : channels(x.shape.back()),
      taps(elementCount(std::span(w.shape).subspan(2))),
      sampleSize(elementCount(spatialAxes(x)) * channels),
      rows(elementCount(y.shape) / y.shape.back()),
      starts(elementCount(spatialAxes(y)) * taps), zeros(channels) {
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    int64_t position = i / taps, tap = i % taps, stride = channels;
    for (size_t axis = window.strides.size(); axis-- > 0;) {
      int64_t coordinate = position % y.shape[axis + 1] * window.strides[axis] +
                           tap % w.shape[axis + 2] * window.dilations[axis] -
                           window.pads_begin[axis];
      if (coordinate < 0 || coordinate >= x.shape[axis + 1]) {
        starts[i] = inPadding;
        break;
      }
      starts[i] += coordinate * stride;
      stride *= x.shape[axis + 1];
      position /= y.shape[axis + 1];
      tap /= w.shape[axis + 2];
    }
  }
}

constexpr int64_t tileSize = 8;

/// Transposes an 8 x 8 tile of halves, whose rows are at `column` of `sources`.
static void transposeTile(const std::array<const uint16_t *, tileSize> &sources,
                          int64_t column, uint16_t *destination,
                          int64_t stride) {
  struct Row {
    __m128i halves;
  };
  std::array<Row, tileSize> rows;
  for (int64_t i = 0; i < tileSize; ++i)
    rows[i].halves =
        _mm_loadu_si128(reinterpret_cast<const __m128i *>(sources[i] + column));
  // Three perfect shuffles swap the three bits of the row with the column's.
  for (int shuffle = 0; shuffle < 3; ++shuffle) {
    std::array<Row, tileSize> old = rows;
    for (int64_t i = 0; i < tileSize / 2; ++i) {
      __m128i first = old[i].halves, second = old[i + tileSize / 2].halves;
      rows[2 * i].halves = _mm_unpacklo_epi16(first, second);
      rows[2 * i + 1].halves = _mm_unpackhi_epi16(first, second);
    }
  }
  for (int64_t i = 0; i < tileSize; ++i)
    _mm_storeu_si128(reinterpret_cast<__m128i *>(destination + i * stride),
                     rows[i].halves);
}

template <typename Element>
void Unfold<Element>::copyPatch(const Element *x, Element *patches,
                                int64_t row) const {
  int64_t positions = std::ssize(starts) / taps;
  const Element *sample = x + row / positions * sampleSize;
  Element *patch = patches + row * channels * taps;
  auto source = [&](int64_t tap) {
    int64_t start = starts[row % positions * taps + tap];
    return start == inPadding ? zeros.data() : sample + start;
  };

  int64_t tiledTaps = 0, tiledChannels = channels / tileSize * tileSize;
  if constexpr (std::is_same_v<Element, uint16_t>) {
    for (; tiledTaps + tileSize <= taps; tiledTaps += tileSize) {
      std::array<const Element *, tileSize> sources = {};
      for (int64_t i = 0; i < tileSize; ++i)
        sources[i] = source(tiledTaps + i);
      for (int64_t c = 0; c < tiledChannels; c += tileSize)
        transposeTile(sources, c, patch + c * taps + tiledTaps, taps);
    }
  }
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Element *values = source(tap);
    for (int64_t c = tap < tiledTaps ? tiledChannels : 0; c < channels; ++c)
      patch[c * taps + tap] = values[c];
  }
}

static std::unique_ptr<BufferT> matrix(ElementType type, int64_t rows,
                                       int64_t columns) {
  auto buffer = std::make_unique<BufferT>();
  buffer->type = type;
  buffer->shape = {rows, columns};
  return buffer;
}

std::unique_ptr<Operator> createPatchConvolution(const ConvolutionT &op,
                                                 const LaunchT &launch,
                                                 PackedWeights *packed) {
  if (op.groups != 1 || op.direction == Direction::InputGradient)
    return nullptr;
  bool isForward = op.direction == Direction::Forward;
  const BufferT &x = *launch.inputs[0];
  const BufferT &w = isForward ? *launch.inputs[1] : *launch.outputs[0];
  const BufferT &y = isForward ? *launch.outputs[0] : *launch.inputs[1];
  int64_t outputs = w.shape[0], patchSize = elementCount(w.shape) / outputs;
  int64_t patchCount = elementCount(y.shape) / outputs;

  // The copy pays for itself when many output channels share each element.
  constexpr int64_t maxPositions = 64, leastOutputs = 128;
  constexpr int64_t maxPatchElements = 16 << 20;
  if (elementCount(spatialAxes(y)) > maxPositions || outputs < leastOutputs ||
      patchSize > maxPatchElements / patchCount)
    return nullptr;

  auto sequence = std::make_unique<Sequence>();
  std::unique_ptr<BufferT> patchMatrix = matrix(x.type, patchCount, patchSize);
  Sequence::Place patches = sequence->addTemporary(byteCount(*patchMatrix));
  if (x.type == ElementType::F32)
    sequence->append(std::make_unique<Unfold<float>>(*op.window, x, w, y),
                     {{0}, patches});
  else
    sequence->append(std::make_unique<Unfold<uint16_t>>(*op.window, x, w, y),
                     {{0}, patches});

  MatMulT matMul;
  LaunchT product;
  if (isForward) {
    matMul.transpose_rhs = true;
    product.inputs.push_back(std::move(patchMatrix));
    product.inputs.push_back(matrix(w.type, outputs, patchSize));
    product.outputs.push_back(matrix(y.type, patchCount, outputs));
    sequence->append(createMatMul(matMul, product, packed),
                     {patches, {1}, {2}});
  } else {
    matMul.transpose_lhs = true;
    product.inputs.push_back(matrix(y.type, patchCount, outputs));
    product.inputs.push_back(std::move(patchMatrix));
    product.outputs.push_back(matrix(w.type, outputs, patchSize));
    sequence->append(createMatMul(matMul, product, nullptr),
                     {{1}, patches, {2}});
  }
  return sequence;
}

} // namespace demi::cpu
