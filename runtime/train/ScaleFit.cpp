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
/// One outlier lowers the scale by no more than this.
static constexpr double firstFall = 0x1p-8;

namespace {
/// The gradients that a step stores in half, as measured by rehearsing it.
class ScaleFit {
public:
  /// Searches from `scale`. Absent if no scale gives finite gradients, or if
  /// they are all zero.
  static std::optional<ScaleFit> measure(StepRunner &runner, int64_t step,
                                         float scale);

  /// Asks FP32 about the layers whose gradients came out as zeros: they may
  /// have underflowed, or truly be zero, as beside a fresh LoRA matrix.
  void explainZeros(Reference &reference, int64_t step);

  /// It leaves room for larger gradients, but less of it where small ones are
  /// at risk. It need not be a power of two.
  double bestScale() const;
  /// Unscaled. If all weights' gradients underflowed, the largest other one.
  double gradientNorm() const { return norm > 0 ? norm : largest; }
  /// Names the layers that underflow at that scale. Empty if none does.
  std::string describeUnderflow() const;

private:
  /// All unscaled.
  double norm = 0, largest = 0;
  /// How much larger the gradients of the run's smallest batch will be.
  double growth = 1;
  bool areZerosTrue = false;
  std::vector<std::pair<std::string, double>> largestByLayer;
};
} // namespace

/// The largest power of two that is no more than `scale`, within the bounds.
static float roundScale(double scale) {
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
    if (peak == 0)
      return std::nullopt;

    ScaleFit fit;
    fit.norm = result.gradientNorm;
    fit.largest = peak / scale;
    // The loss is a mean, so each sample weighs more in a short batch.
    fit.growth = runner.feed.compareWithShortest(step);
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
  areZerosTrue = true;
  std::map<std::string_view, double> truth;
  for (const LayerRange &layer : exact->layers())
    truth[layer.node] = layer.gradients.largest;
  for (auto &[node, peak] : largestByLayer)
    if (peak == 0)
      peak = truth[node];
}

double ScaleFit::bestScale() const {
  double scale = roomyPeak / (largest * growth);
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
  for (const auto &[node, peak] : largestByLayer) {
    if (peak * scale >= smallestNormal || (peak == 0 && areZerosTrue) ||
        ++count > mostNamed)
      continue;
    list << "\n  " << quoted(node);
    if (peak > 0)
      list << ": at most " << peak;
    else
      list << ": all zero, which is no fault if a weight after it is";
  }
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

bool startScale(Runtime &runtime, StepRunner &runner, Reference &reference,
                int64_t step, std::vector<std::string> &warnings) {
  std::optional<ScaleFit> fit =
      ScaleFit::measure(runner, step, runtime.control(control::lossScale));
  if (!fit)
    return false;
  fit->explainZeros(reference, step);
  if (std::string warning = fit->describeUnderflow(); !warning.empty())
    warnings.push_back(warning);
  double scale = fit->bestScale();
  runtime.setControl(control::lossScale, roundScale(scale));
  runtime.setControl(control::gradientPeak, fit->gradientNorm());
  runtime.setControl(control::scaledPeak, fit->gradientNorm() * scale);
  return true;
}

void lowerScale(Runtime &runtime, StepRunner &runner, int64_t step) {
  double failed = runtime.control(control::lossScale);
  float clean = runtime.control(control::cleanSteps);
  bool followsOverflow = clean < 0 || clean == 1;
  std::optional<ScaleFit> fit =
      ScaleFit::measure(runner, step, roundScale(failed / 2));
  double wanted = std::min(failed / 2, fit ? fit->bestScale() : failed);
  float scale = roundScale(
      followsOverflow ? wanted : std::max(wanted, failed * firstFall));
  runtime.setControl(control::lossScale, scale);
  runtime.setControl(control::gradientPeak,
                     runtime.control(control::scaledPeak) / scale);
  runtime.setControl(control::cleanSteps, 1);
}

} // namespace demi
