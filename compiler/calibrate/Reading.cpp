//===- Reading.cpp - What a probe learns of a tensor ----------------------===//
//
// Every activation and weight passes through these loops in every run, so they
// are written without branches, for the vectorizer.
//
//===----------------------------------------------------------------------===//

#include "compiler/calibrate/Reading.h"

#include <algorithm>
#include <bit>
#include <cmath>

using namespace demi::calibration;

static constexpr float infinity = std::numeric_limits<float>::infinity();
/// A value this large is a mask, and would drown all others in a sum.
static constexpr float maskMagnitude = 1e30f;
static constexpr size_t sketchSize = 64;

/// Runs `loops`, compiled for AVX2 where the processor has it.
template <typename Loops>
static void runVectorized(Loops loops) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return [&]() __attribute__((target("avx2"), flatten)) { loops(); }();
#endif
  loops();
}

static float roundToFP16(float value) {
  // Adding 2^13 times its power of two pushes out the bits that FP16 lacks.
  float magnitude = std::abs(value);
  float power =
      std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
  float shift = std::clamp(power, 0x1p-14f, 0x1p16f) * 0x1p13f;
  float rounded = (magnitude + shift) - shift;
  return std::copysign(rounded > 65504 ? infinity : rounded, value);
}

static float roundToBF16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  bits = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
  return std::isnan(value) ? value : std::bit_cast<float>(bits);
}

/// `values` are few enough to count in 32 bits.
template <float round(float)>
[[gnu::always_inline]] static void
recordPart(Reading &reading, std::span<const float> values, bool rounds,
           float *__restrict result) {
  double energy = 0, loss = 0;
  int32_t nonFinite = 0, overflowed = 0, flushed = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    float value = values[i], rounded = round(value);
    result[i] = rounds ? rounded : value;
    bool isFinite = std::abs(value) < infinity;
    bool isOrdinary = std::abs(rounded) < maskMagnitude;
    nonFinite += !isFinite;
    overflowed += isFinite & (std::abs(rounded) == infinity);
    flushed += (value != 0) & (rounded == 0);
    double kept = isOrdinary ? value : 0;
    double lost = isOrdinary ? rounded - value : 0;
    {
#pragma clang fp reassociate(on)
      energy += kept * kept;
      loss += lost * lost;
    }
  }
  reading.energy += energy;
  reading.loss += loss;
  reading.nonFinite += nonFinite;
  reading.overflowed += overflowed;
  reading.flushed += flushed;
}

void Reading::record(std::span<const float> values, HalfFormat format,
                     bool rounds, float *result) {
  ++calls;
  elements += std::ssize(values);
  constexpr size_t partSize = 1 << 30;
  for (size_t at = 0; at < values.size(); at += partSize) {
    auto part = values.subspan(at, std::min(partSize, values.size() - at));
    runVectorized([&] {
      if (format == HalfFormat::FP16)
        recordPart<roundToFP16>(*this, part, rounds, result + at);
      else
        recordPart<roundToBF16>(*this, part, rounds, result + at);
    });
  }
}

/// The finalizer of SplitMix64.
static uint64_t scramble(uint64_t x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

[[gnu::always_inline]] static void addToSketch(std::span<const float> values,
                                               uint64_t &blocks,
                                               double *__restrict sketch) {
  for (size_t at = 0; at < values.size(); at += sketchSize) {
    uint64_t signs = scramble(blocks++);
    uint32_t count = std::min(sketchSize, values.size() - at);
    for (uint32_t i = 0; i < count; ++i) {
      float value = values[at + i];
      value = std::abs(value) < maskMagnitude ? value : 0;
      sketch[i] += signs >> i & 1 ? value : -value;
    }
  }
}

/// Magnitudes order as their bits do, and integers are quicker to reduce.
[[gnu::always_inline]] static void widenRange(std::span<const float> values,
                                              float &smallest, float &largest) {
  constexpr auto infinite = std::bit_cast<int32_t>(infinity);
  auto low = std::bit_cast<int32_t>(smallest);
  auto high = std::bit_cast<int32_t>(largest);
  for (float value : values) {
    auto bits = std::bit_cast<int32_t>(std::abs(value));
    low = std::min(low, bits > 0 ? bits : infinite);
    high = std::max(high, bits < infinite ? bits : INT32_MIN);
  }
  smallest = std::bit_cast<float>(low);
  largest = std::bit_cast<float>(high);
}

void Reading::survey(std::span<const float> values) {
  sketch.resize(sketchSize);
  runVectorized([&] {
    widenRange(values, smallest, largest);
    addToSketch(values, sketchedBlocks, sketch.data());
  });
}

double Reading::getSquaredDistance(const Reading &other) const {
  // A branch that only one of two runs took is wholly different.
  if (sketch.size() != other.sketch.size())
    return energy + other.energy;
  double sum = 0;
  for (size_t i = 0; i < sketch.size(); ++i)
    sum += (sketch[i] - other.sketch[i]) * (sketch[i] - other.sketch[i]);
  return sum;
}
