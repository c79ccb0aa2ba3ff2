//===- Diagnosis.cpp - Why a step was not finite --------------------------===//

#include "runtime/train/Diagnosis.h"

#include "runtime/format/LossScale.h"

namespace demi {

using Overflow = StepResult::Overflow;

Overflow inferCause(const StepResult &failed, const Runtime &runtime,
                    bool isSteered) {
  if (std::isfinite(failed.loss) && (isSteered || failed.lossScale > 1))
    return Overflow::LossScale;
  // BF16 has the range of FP32.
  return runtime.description().precision == "fp16" ? Overflow::Precision
                                                   : Overflow::Model;
}

/// All that the program's own launches tell, in which nodes are fused.
static Diagnosis judgeAlone(const Fault &fault, bool isFull) {
  if (fault.isHalfOverflow && fault.suspect.empty())
    return {.cause = Overflow::Precision,
            .node = fault.node,
            .surroundings = fault.surroundings.names()};
  return {.node = fault.suspect.empty() ? fault.node : fault.suspect,
          .isUnconfirmed = !isFull};
}

/// A kernel rounds only what it stores, which may be nodes after the one that
/// made the value large.
static std::string findFirstLarge(const Fault &fault, const Trace &exact) {
  const NodeList &makers = exact.makersOfLargeValues();
  auto first = std::ranges::find_first_of(makers.names(), fault.nodes);
  return makers.contains(fault.node) && first != makers.names().end()
             ? *first
             : fault.node;
}

Diagnosis diagnose(const StepResult &failed, const Runtime &runtime,
                   StepRunner &runner, Reference &reference) {
  int64_t step = failed.step - 1;
  // At the lowest scale, whatever overflows is no fault of the scale.
  bool isHalf = runtime.description().precision == "fp16";
  float lowest = std::min(failed.lossScale, isHalf ? floorScale : 1);
  if (std::isfinite(failed.loss) && lowest < failed.lossScale &&
      runner.rehearse(step, lowest).isFinite())
    return {Overflow::LossScale};

  Trace own(Trace::Depth::Everything);
  runner.rehearse(step, lowest, &own);
  Fault fault = own.fault() ? *own.fault() : Fault();
  std::optional<Trace> exact = reference.trace(step);
  if (exact && exact->fault())
    return {.node = exact->fault()->node};
  if (bool isFull = runtime.description().precision == "fp32"; isFull || !exact)
    return judgeAlone(fault, isFull);
  std::span earlier = std::span(own.nodes()).first(fault.nodesSoFar);
  return {Overflow::Precision,
          findFirstLarge(fault, *exact),
          exact->holdersOfLargeValues().names(),
          fault.surroundings.names(),
          {earlier.rbegin(), earlier.rend()}};
}

} // namespace demi
