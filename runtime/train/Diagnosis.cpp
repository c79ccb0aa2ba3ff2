//===- Diagnosis.cpp - Why a step was not finite --------------------------===//

#include "runtime/train/Diagnosis.h"

#include "runtime/format/LossScale.h"

#include <nlohmann/json.hpp>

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
  bool isAmongThem = makers.contains(fault.node) || fault.isOfProduct;
  return isAmongThem && first != makers.names().end() ? *first : fault.node;
}

static Diagnosis judge(const Trace &own, const std::optional<Trace> &exact,
                       bool isFull) {
  Fault fault = own.fault() ? *own.fault() : Fault();
  if (exact && exact->fault())
    return {.node = exact->fault()->node};
  if (isFull || !exact)
    return judgeAlone(fault, isFull);
  std::span earlier = std::span(own.nodes()).first(fault.nodesSoFar);
  return {Overflow::Precision,
          findFirstLarge(fault, *exact),
          exact->holdersOfLargeValues().names(),
          fault.surroundings.names(),
          {earlier.rbegin(), earlier.rend()}};
}

/// The diagnosis of the first rank whose `weight` is greatest.
static Diagnosis agreeOn(const Diagnosis &own, int weight, const Peers &peers) {
  if (peers.size() == 1)
    return own;
  std::vector<int> weights = peers.gather(weight);
  auto chosen = std::ranges::max_element(weights) - weights.begin();
  auto fields = [](auto &diagnosis) {
    return std::tie(diagnosis.cause, diagnosis.node, diagnosis.large,
                    diagnosis.surroundings, diagnosis.earlier,
                    diagnosis.isUnconfirmed);
  };
  // Unlike JSON's text, CBOR takes names that are not UTF-8.
  std::string packed;
  if (peers.rank() == chosen)
    nlohmann::json::to_cbor(fields(own), packed);
  Diagnosis agreed;
  fields(agreed) =
      nlohmann::json::from_cbor(peers.gather(packed)[chosen])
          .get<std::tuple<Overflow, std::string, std::vector<std::string>,
                          std::vector<std::string>, std::vector<std::string>,
                          bool>>();
  return agreed;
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
  std::optional<Trace> exact = reference.trace(step);
  // No widening helps a step that fails in FP32 on any rank.
  int weight = exact && exact->fault() ? 2 : own.fault() != nullptr;
  return agreeOn(judge(own, exact, runtime.description().precision == "fp32"),
                 weight, runner.peers);
}

} // namespace demi
