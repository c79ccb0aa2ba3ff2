//===- ScaleFit.cpp - The loss scale that suits a batch -------------------===//

#include "runtime/train/ScaleFit.h"

#include "runtime/format/LossScale.h"
#include "runtime/format/Text.h"

#include <sstream>

namespace demi {

/// Where the largest gradient is put: usually a factor of 64 below FP16's
/// limit, and at the least a factor of 4.
static constexpr double roomyPeak = 0x1p10, tightPeak = 0x1p14;
/// Below this, FP16 has fewer digits. A layer is at risk well before its
/// largest gradient is, since most are smaller.
static constexpr double smallestNormal = 0x1p-14, riskyPeak = 0x1p-10;
/// A measurement with a lower peak may have missed small gradients.
static constexpr double tellingPeak = 0x1p4;
/// How far the search moves after an overflow, and after nothing but zeros.
static constexpr double fall = 0x1p-8, leap = 0x1p24;

float roundScale(double scale) {
  scale = std::clamp<double>(scale, floorScale, capScale);
  return std::ldexp(1.0F, std::ilogb(scale));
}

std::optional<ScaleFit> ScaleFit::measure(StepRunner &runner, int64_t step,
                                          float scale) {
  for (bool hasOverflowed = false;;) {
    Trace trace(Trace::Depth::HalfGradients);
    StepResult result = runner.rehearse(step, scale, &trace);
    if (!std::isfinite(result.loss) || result.count == 0)
      return std::nullopt;
    if (!result.isFinite()) {
      if (scale <= floorScale)
        return std::nullopt;
      scale = roundScale(scale * fall);
      hasOverflowed = true;
      continue;
    }
    double peak = trace.largestHalfGradient();
    bool hasHalves = peak > 0 || !trace.layers().empty();
    if (hasHalves && peak < tellingPeak && scale < capScale && !hasOverflowed) {
      scale = roundScale(scale * (peak > 0 ? roomyPeak / peak : leap));
      continue;
    }
    if (peak == 0 || result.gradientNorm == 0)
      return std::nullopt;

    ScaleFit fit;
    fit.norm = result.gradientNorm;
    fit.largest = peak / scale;
    for (const LayerRange &layer : trace.layers())
      fit.largestByLayer.emplace_back(layer.node,
                                      layer.gradients.largest / scale);
    return fit;
  }
}

void ScaleFit::explainZeros(Reference &reference, int64_t step) {
  if (std::ranges::all_of(largestByLayer,
                          [](const auto &layer) { return layer.second > 0; }))
    return;
  std::optional<Trace> exact = reference.trace(step);
  reference.release();
  if (!exact)
    return;
  std::map<std::string_view, double> truth;
  for (const LayerRange &layer : exact->layers())
    truth[layer.node] = layer.gradients.largest;
  for (auto &[node, peak] : largestByLayer)
    if (peak == 0)
      peak = truth[node];
}

double ScaleFit::bestScale() const {
  double scale = roomyPeak / largest;
  for (const auto &[node, peak] : largestByLayer)
    if (peak > 0)
      scale = std::max(scale, riskyPeak / peak);
  return std::min(scale, tightPeak / largest);
}

std::string ScaleFit::describeUnderflow() const {
  constexpr size_t mostNamed = 8;
  double scale = roundScale(bestScale());
  std::ostringstream list;
  list.precision(2);
  size_t count = 0;
  for (const auto &[node, peak] : largestByLayer)
    if (peak > 0 && peak * scale < smallestNormal && ++count <= mostNamed)
      list << "\n  " << quoted(node) << ": at most " << peak;
  if (count == 0)
    return "";
  if (count > mostNamed)
    list << "\n  and " << count - mostNamed << " more";
  list << "\nnote: the largest gradient of another layer is " << largest
       << ", and fp16 cannot hold both. Use --precision bf16, or keep these "
          "nodes in fp32 with --policy";
  return "gradients underflow in fp16 even at the highest safe loss scale, so "
         "these layers and those before them learn badly or not at all:" +
         list.str();
}

} // namespace demi
