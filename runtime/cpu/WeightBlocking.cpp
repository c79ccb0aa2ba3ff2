//===- WeightBlocking.cpp - Weights as oneDNN's convolutions want them ----===//

#include "runtime/cpu/Lanes.h"
#include "runtime/cpu/Relayout.h"
#include "runtime/cpu/Threads.h"

#include <algorithm>
#include <bit>
#include <optional>

using namespace demi::format;
using dnnl::memory;

namespace demi::cpu {

namespace {

/// Words of one weight, widened to FP32.
template <ElementType Type>
struct Singles {
  using Element = std::conditional_t<Type == ElementType::F32, float, uint16_t>;

  DEMI_AVX2 static __m256 load(const Element *first, int64_t) {
    return Lanes<Type>::load(first, 0, laneCount);
  }

  static void prefetch(const Element *tap, int64_t) { __builtin_prefetch(tap); }

  DEMI_AVX2 static float loadOne(const Element *tap, int64_t) {
    if constexpr (Type == ElementType::F32)
      return *tap;
    else if constexpr (Type == ElementType::F16)
      return _cvtsh_ss(*tap);
    else
      return std::bit_cast<float>(uint32_t{*tap} << 16);
  }
};

/// Words of two halves, which are `partner` elements apart in the source.
struct Pairs {
  using Element = uint16_t;

  DEMI_AVX2 static __m256 load(const Element *first, int64_t partner) {
    __m256i low = _mm256_cvtepu16_epi32(
        _mm_loadu_si128(reinterpret_cast<const __m128i *>(first)));
    return _mm256_or_ps(
        _mm256_castsi256_ps(low),
        Lanes<ElementType::BF16>::load(first, partner, laneCount));
  }

  static void prefetch(const Element *tap, int64_t partner) {
    __builtin_prefetch(tap);
    __builtin_prefetch(tap + partner);
  }

  static float loadOne(const Element *tap, int64_t partner) {
    return std::bit_cast<float>(tap[0] | uint32_t{tap[partner]} << 16);
  }
};

/// The result is made of rows of 32-bit words, with a row for each block of
/// channels, tap and depth. The channels are those that the convolution writes,
/// and the depth counts the channels that it sums over, singly or in pairs.
struct Geometry {
  int64_t channels, blockSize, depth;
  /// In elements of the source. Either its channels or its taps are contiguous.
  int64_t fromChannel, fromDepth, partner, fromTap;
  /// In words of the result.
  int64_t toBlock, toDepth;
  std::vector<int64_t> toTaps;
};

template <typename Words>
class WeightBlocking final : public Operator {
public:
  explicit WeightBlocking(Geometry geometry) : g(std::move(geometry)) {}

  void run(void *const *buffers, std::byte *) override {
    int64_t blocks = (g.channels + g.blockSize - 1) / g.blockSize;
    parallelFor(blocks * g.depth, g.blockSize * g.toTaps.size() * sizeof(float),
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i)
                    fillRows(static_cast<const Element *>(buffers[0]),
                             static_cast<float *>(buffers[1]), i / g.depth,
                             i % g.depth);
                });
  }

  std::string implementation() const override { return "block weights"; }

private:
  using Element = typename Words::Element;

  /// Those of all taps.
  DEMI_AVX2 void fillRows(const Element *weights, float *words, int64_t block,
                          int64_t depth) const {
    int64_t first = block * g.blockSize;
    int64_t filled = std::min(g.blockSize, g.channels - first);
    weights += first * g.fromChannel + depth * g.fromDepth;
    words += block * g.toBlock + depth * g.toDepth;
    for (int64_t i = 0; i < filled; i += laneCount) {
      if (g.fromChannel == 1)
        copyVectors(weights + i, words + i);
      else
        transposeVectors(weights + i * g.fromChannel, words + i);
    }
    if (filled < g.blockSize)
      for (int64_t tap : g.toTaps)
        std::fill(words + tap + filled, words + tap + g.blockSize, 0.0f);
  }

  DEMI_AVX2 void copyVectors(const Element *weights, float *words) const {
    for (int64_t tap : g.toTaps) {
      _mm256_storeu_ps(words + tap, Words::load(weights, g.partner));
      weights += g.fromTap;
    }
  }

  DEMI_AVX2 void transposeVectors(const Element *weights, float *words) const {
    // Copies, which no store can alias.
    const int64_t stride = g.fromChannel, partner = g.partner;
    const int64_t taps = std::ssize(g.toTaps), *toTaps = g.toTaps.data();
    // The processor cannot follow a stream for each channel.
    constexpr int64_t depthsAhead = 4;
    for (int64_t i = 0; i < laneCount; ++i)
      Words::prefetch(weights + i * stride + depthsAhead * g.fromDepth,
                      partner);
    int64_t tap = 0;
    for (; tap + laneCount <= taps; tap += laneCount) {
      __m256 rows[laneCount];
      for (int64_t i = 0; i < laneCount; ++i)
        rows[i] = Words::load(weights + i * stride + tap, partner);
      transposeLanes(rows);
      for (int64_t i = 0; i < laneCount; ++i)
        _mm256_storeu_ps(words + toTaps[tap + i], rows[i]);
    }
    for (; tap < taps; ++tap)
      for (int64_t i = 0; i < laneCount; ++i)
        words[toTaps[tap] + i] =
            Words::loadOne(weights + i * stride + tap, partner);
  }

  Geometry g;
};

} // namespace

/// `width` is how many elements make a word.
static std::optional<Geometry>
findGeometry(const StridedTensor &from, const memory::desc &to, int64_t width) {
  memory::dims sizes = to.get_inner_blks(), axes = to.get_inner_idxs();
  if (std::ssize(axes) != width || axes[0] > 1)
    return std::nullopt;
  int64_t channelAxis = axes[0], depthAxis = 1 - channelAxis;
  if (width == 2 && (axes[1] != depthAxis || sizes[1] != 2))
    return std::nullopt;

  memory::dims strides = to.get_strides(), padded = from.dims;
  Geometry g = {.channels = from.dims[channelAxis],
                .blockSize = sizes[0],
                .depth = from.dims[depthAxis] / width,
                .fromChannel = from.strides[channelAxis],
                .fromDepth = from.strides[depthAxis] * width,
                .partner = from.strides[depthAxis],
                .fromTap = 0,
                .toBlock = strides[channelAxis] / width,
                .toDepth = strides[depthAxis] / width,
                .toTaps = {0}};
  for (size_t axis = from.dims.size(); axis-- > 2;) {
    int64_t innerTaps = std::ssize(g.toTaps);
    if (innerTaps == 1)
      g.fromTap = from.strides[axis];
    else if (from.strides[axis] != innerTaps * g.fromTap)
      return std::nullopt;
    for (int64_t i = innerTaps; i < innerTaps * from.dims[axis]; ++i)
      g.toTaps.push_back(g.toTaps[i - innerTaps] + strides[axis] / width);
  }
  bool fillsVectors = g.fromChannel == 1 ||
                      (g.fromTap == 1 && std::ssize(g.toTaps) >= laneCount);

  padded[channelAxis] += g.blockSize - 1 - (g.channels - 1) % g.blockSize;
  if (to.get_padded_dims() != padded || g.channels % laneCount != 0 ||
      g.blockSize % laneCount != 0 || !fillsVectors)
    return std::nullopt;
  return g;
}

std::unique_ptr<Operator> createWeightBlocking(const StridedTensor &from,
                                               const memory::desc &to) {
  using enum ElementType;
  bool isPaired = to.get_data_type() != memory::data_type::f32;
  std::optional<Geometry> geometry = findGeometry(from, to, isPaired ? 2 : 1);
  if (!geometry)
    return nullptr;
  if (isPaired)
    return std::make_unique<WeightBlocking<Pairs>>(*geometry);
  if (from.type == F32)
    return std::make_unique<WeightBlocking<Singles<F32>>>(*geometry);
  if (from.type == F16)
    return std::make_unique<WeightBlocking<Singles<F16>>>(*geometry);
  return std::make_unique<WeightBlocking<Singles<BF16>>>(*geometry);
}

} // namespace demi::cpu
