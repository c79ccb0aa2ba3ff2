//===- Pool.cpp - Pooling and its gradient --------------------------------===//
//
// oneDNN's maximum drops NaN, which would hide an overflow from the step's
// finite check, and it has no half types on most processors.
//
// Both directions gather: each position of the result visits the positions of
// the source that bear on it, with the channels in vector lanes. So threads
// never write to one place, and sums are rounded once.
//
//===----------------------------------------------------------------------===//

#include "runtime/cpu/Lanes.h"
#include "runtime/cpu/Operator.h"
#include "runtime/cpu/Threads.h"

#include <algorithm>
#include <cmath>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// Evenly spaced coordinates along one axis of the source.
struct Taps {
  int64_t first = 0, step = 1, count = 0;

  void append(int64_t coordinate) {
    if (count == 0)
      first = coordinate;
    else if (count == 1)
      step = coordinate - first;
    ++count;
  }
  int64_t operator[](int64_t i) const { return first + i * step; }
};

/// One spatial axis. As constructed, it stands in for an absent one.
struct Axis {
  int64_t sourceSize = 1;
  /// For each coordinate of the result.
  std::vector<Taps> taps = {{.first = 0, .step = 1, .count = 1}};
  /// For each coordinate of y, this axis's factor in the divisor of an average.
  std::vector<float> divisors = {1};
};

/// A sum; or a maximum, and the position where it was found.
struct Accumulator {
  __m256 value, choice;
};

/// `choices` holds, for each element of y, a position within its sample of x.
/// They pass through `Lanes<F32>`, which moves bits unchanged.
using Choices = Lanes<ElementType::F32>;

template <ElementType Type, bool IsMax, bool IsForward>
class Pooling final : public Operator {
public:
  Pooling(const PoolT &op, const LaunchT &launch);

  void run(void *const *buffers, std::byte *) override {
    Tensors tensors = {buffers[0], buffers[inputCount], nullptr};
    if (hasChoices)
      tensors.choices = buffers[IsForward ? 2 : 1];
    int64_t rowBytes = axes[2].taps.size() * channels * sizeof(float);
    parallelFor(batch * axes[0].taps.size() * axes[1].taps.size(), rowBytes,
                [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row)
                    computeRow(tensors, row);
                });
  }

  std::string implementation() const override { return "gather"; }

private:
  struct Tensors {
    void *source, *result, *choices;
  };
  /// What a position of the result reads. It is a local value, since the
  /// compiler would load and multiply the members again after every store.
  struct Window {
    /// Coordinates in the source, and the positions in one step of `d` and `h`.
    Taps ds, hs, ws;
    int64_t plane, width, channels;
    /// The positions of the sample in each tensor, and this one's within it.
    int64_t sourceStart, resultStart, own;
    float divisor;
  };

  DEMI_AVX2 void computeRow(Tensors tensors, int64_t row) const;
  /// `Vectors` runs of `count` channels.
  template <int Vectors>
  DEMI_AVX2 [[gnu::always_inline]] inline void
  computeChannels(Tensors tensors, const Window &window, int64_t channel,
                  int64_t count) const;
  float divisor(int64_t d, int64_t h, int64_t w) const {
    return axes[0].divisors[d] * axes[1].divisors[h] * axes[2].divisors[w];
  }

  std::array<Axis, 3> axes;
  int64_t batch, channels;
  size_t inputCount;
  bool hasChoices;
};

} // namespace

static Axis createAxis(const PoolT &op, size_t i, int64_t xSize,
                       int64_t ySize) {
  const WindowT &window = *op.window;
  bool isForward = op.direction == Direction::Forward;
  Axis axis = {.sourceSize = isForward ? xSize : ySize,
               .taps = std::vector<Taps>(isForward ? ySize : xSize),
               .divisors = std::vector<float>(ySize)};
  int64_t dilation = window.dilations[i];
  for (int64_t y = 0; y < ySize; ++y) {
    int64_t start = y * window.strides[i] - window.pads_begin[i];
    int64_t end = std::min(start + op.kernel[i] * dilation, xSize);
    if (start < 0)
      start += (dilation - 1 - start) / dilation * dilation;
    int64_t inside = 0;
    for (int64_t x = start; x < end; x += dilation, ++inside)
      axis.taps[isForward ? y : x].append(isForward ? x : y);
    // A window that lies wholly in the padding averages to 0.
    axis.divisors[y] = op.kind == PoolKind::AverageWithPadding
                           ? op.kernel[i]
                           : std::max<int64_t>(inside, 1);
  }
  return axis;
}

template <ElementType Type, bool IsMax, bool IsForward>
Pooling<Type, IsMax, IsForward>::Pooling(const PoolT &op, const LaunchT &launch)
    : batch(launch.inputs[0]->shape.front()),
      channels(launch.inputs[0]->shape.back()),
      inputCount(launch.inputs.size()),
      hasChoices(inputCount + launch.outputs.size() == 3) {
  const auto &x = (IsForward ? launch.inputs : launch.outputs)[0]->shape;
  const auto &y = (IsForward ? launch.outputs : launch.inputs)[0]->shape;
  size_t absent = axes.size() - op.kernel.size();
  for (size_t i = 0; i < op.kernel.size(); ++i)
    axes[absent + i] = createAxis(op, i, x[i + 1], y[i + 1]);
}

template <ElementType Type, bool IsMax, bool IsForward>
DEMI_AVX2 void Pooling<Type, IsMax, IsForward>::computeRow(Tensors tensors,
                                                           int64_t row) const {
  const auto &[depth, height, width] = axes;
  int64_t rows = depth.taps.size() * height.taps.size(), sample = row / rows;
  int64_t d = row % rows / height.taps.size(), h = row % height.taps.size();
  int64_t plane = height.sourceSize * width.sourceSize;
  int64_t columns = std::ssize(width.taps);
  Window window = {.ds = depth.taps[d],
                   .hs = height.taps[h],
                   .ws = {},
                   .plane = plane,
                   .width = width.sourceSize,
                   .channels = channels,
                   .sourceStart = sample * depth.sourceSize * plane,
                   .resultStart = sample * rows * columns,
                   .own = row % rows * columns,
                   .divisor = 1};
  for (int64_t w = 0; w < columns; ++w, ++window.own) {
    window.ws = width.taps[w];
    if constexpr (IsForward && !IsMax)
      window.divisor = divisor(d, h, w);
    int64_t channel = 0;
    // Several vectors at once share the cost of walking the window. A maximum
    // takes two registers for each.
    constexpr int most = IsMax && IsForward ? 4 : 8;
    for (; channel + most * laneCount <= window.channels;
         channel += most * laneCount)
      computeChannels<most>(tensors, window, channel, laneCount);
    if (most > 4 && channel + 4 * laneCount <= window.channels) {
      computeChannels<4>(tensors, window, channel, laneCount);
      channel += 4 * laneCount;
    }
    for (; channel < window.channels; channel += laneCount)
      computeChannels<1>(tensors, window, channel,
                         std::min(laneCount, window.channels - channel));
  }
}

DEMI_AVX2 static __m256 broadcastPosition(int64_t position) {
  return _mm256_castsi256_ps(_mm256_set1_epi32(static_cast<int32_t>(position)));
}

/// The first of equal values wins, and a NaN beats every number.
DEMI_AVX2 static void keepMaximum(Accumulator &best, __m256 values,
                                  int64_t position) {
  __m256 wins = _mm256_or_ps(_mm256_cmp_ps(values, best.value, _CMP_GT_OQ),
                             _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  best.value = _mm256_blendv_ps(best.value, values, wins);
  best.choice =
      _mm256_blendv_ps(best.choice, broadcastPosition(position), wins);
}

/// `values` where `choices` name `position`, and zeros elsewhere.
DEMI_AVX2 static __m256 whereChosen(__m256 values, __m256 choices,
                                    int64_t position) {
  __m256i isChosen =
      _mm256_cmpeq_epi32(_mm256_castps_si256(choices),
                         _mm256_castps_si256(broadcastPosition(position)));
  return _mm256_and_ps(values, _mm256_castsi256_ps(isChosen));
}

template <ElementType Type, bool IsMax, bool IsForward>
template <int Vectors>
DEMI_AVX2 void Pooling<Type, IsMax, IsForward>::computeChannels(
    Tensors tensors, const Window &window, int64_t channel,
    int64_t count) const {
  Taps ds = window.ds, hs = window.hs, ws = window.ws;
  // If every value is -inf, the first tap is the maximum.
  int64_t firstTap = ds[0] * window.plane + hs[0] * window.width + ws[0];
  std::array<Accumulator, Vectors> results;
  for (Accumulator &result : results)
    result = {_mm256_set1_ps(IsMax && IsForward ? -INFINITY : 0),
              broadcastPosition(firstTap)};

  for (int64_t i = 0; i < ds.count; ++i) {
    for (int64_t j = 0; j < hs.count; ++j) {
      int64_t rowStart = ds[i] * window.plane + hs[j] * window.width;
      for (int64_t k = 0; k < ws.count; ++k) {
        int64_t index =
            (window.sourceStart + rowStart + ws[k]) * window.channels + channel;
        for (Accumulator &result : results) {
          __m256 values = Lanes<Type>::load(tensors.source, index, count);
          if constexpr (IsMax && IsForward)
            keepMaximum(result, values, rowStart + ws[k]);
          else if constexpr (IsMax)
            result.value += whereChosen(
                values, Choices::load(tensors.choices, index, count),
                window.own);
          else if constexpr (IsForward)
            result.value += values;
          else
            result.value += values / divisor(ds[i], hs[j], ws[k]);
          index += laneCount;
        }
      }
    }
  }

  int64_t index = (window.resultStart + window.own) * window.channels + channel;
  for (Accumulator &result : results) {
    if constexpr (IsForward && !IsMax)
      result.value /= window.divisor;
    Lanes<Type>::store(result.value, tensors.result, index, count);
    if (IsForward && IsMax && tensors.choices)
      Choices::store(result.choice, tensors.choices, index, count);
    index += laneCount;
  }
}

template <ElementType Type, bool IsMax>
static std::unique_ptr<Operator> createPooling(const PoolT &op,
                                               const LaunchT &launch) {
  if (op.direction == Direction::Forward)
    return std::make_unique<Pooling<Type, IsMax, true>>(op, launch);
  return std::make_unique<Pooling<Type, IsMax, false>>(op, launch);
}

template <ElementType Type>
static std::unique_ptr<Operator> createPooling(const PoolT &op,
                                               const LaunchT &launch) {
  return op.kind == PoolKind::Max ? createPooling<Type, true>(op, launch)
                                  : createPooling<Type, false>(op, launch);
}

std::unique_ptr<Operator> createPool(const PoolT &op, const LaunchT &launch) {
  const BufferT &result = *launch.outputs[0];
  if (byteCount(result) == 0)
    return createZeroFill(launch);
  if (result.type == ElementType::F16)
    return createPooling<ElementType::F16>(op, launch);
  if (result.type == ElementType::BF16)
    return createPooling<ElementType::BF16>(op, launch);
  return createPooling<ElementType::F32>(op, launch);
}

} // namespace demi::cpu
