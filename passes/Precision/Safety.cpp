//===- Safety.cpp - Which ops half precision would spoil ------------------===//
//
// The backward half of `SafetyAnalysis`, and its verdicts.
//
//===----------------------------------------------------------------------===//

#include "passes/Precision/Safety.h"

#include "dialects/demi/Annotations.h"
#include "passes/Precision/Delicacies.h"

#include "llvm/Support/Format.h"

using namespace mlir;
using namespace demi;
using Pin = PlacementProblem::Pin;

/// Other data will be somewhat larger than the sample.
static constexpr double observedHeadroom = 2;
/// The terms of a sum are often well above 1, and of one sign.
static constexpr double sumHeadroom = 16;

void Verdict::record(Operation *op) const {
  Builder b(op);
  op->setAttr(ir::attr::reason, b.getStringAttr(reason));
  op->setAttr(ir::attr::basis, b.getStringAttr(basis));
}

void Verdict::impose(Operation *op) const {
  record(op);
  op->setAttr(ir::attr::pin,
              Builder(op).getStringAttr(pin == Pin::Half ? "half" : "fp32"));
}

FloatType demi::parseHalfType(StringRef name, Operation *where) {
  Builder b(where);
  if (name == "fp16" || name == "bf16")
    return name == "fp16" ? b.getF16Type() : b.getBF16Type();
  where->emitError("expects a precision of fp16 or bf16");
  return nullptr;
}

SafetyAnalysis::SafetyAnalysis(FloatType half, TensorScanner &scanner)
    : scanner(scanner), halfName(half.isF16() ? "FP16" : "BF16"),
      smallest(APFloat::getSmallestNormalized(half.getFloatSemantics())
                   .convertToDouble()),
      largest(APFloat::getLargest(half.getFloatSemantics()).convertToDouble()) {
}

/// Why no op of this kind is half; empty if one may be.
static StringRef whyUnsafe(OpKind kind) {
  using enum OpKind;
  switch (kind) {
  case Exponential:
  case Power:
    return "its result can leave the half range";
  case Root:
  case Logarithm:
  case Angle:
  case Rounding:
    return "it needs every digit of its operand";
  case Sum:
  case RunningSum:
  case Reduction:
    return "reductions are FP32";
  case Softmax:
    return "it sums exponentials";
  case Normalization:
    return "it computes statistics";
  case Opaque:
    return "it is not known to be safe in half precision";
  default:
    return "";
  }
}

bool demi::canFollow(OpKind kind) {
  return kind != OpKind::Product && whyUnsafe(kind).empty();
}

/// Walks back from each op that magnifies rounding errors, through the
/// arithmetic that made its operand, such as `x + epsilon` or `1 - p`.
void SafetyAnalysis::traceDemands() {
  using enum OpKind;
  auto demand = [&](ArrayRef<Value> values, Demand level) {
    for (Value value : values)
      if (Operation *producer = value.getDefiningOp())
        demands[producer] = std::max(demands.lookup(producer), level);
  };
  for (auto &[op, summary] : llvm::reverse(ops)) {
    OpKind kind = summary.kind;
    Demand level = demands.lookup(op);
    demand(summary.settings, Demand::Digits);
    if (kind == Divide)
      demand(ArrayRef(summary.operands).take_back(), Demand::Singular);
    if (kind == Root || kind == Logarithm)
      demand(summary.operands, Demand::Singular);
    if (llvm::is_contained({Power, Rounding, RunningSum}, kind))
      demand(summary.operands, Demand::Digits);
    if (kind == Angle)
      demand(summary.operands, Demand::Angle);
    if (kind == RunningSum && level >= Demand::Angle)
      demand(summary.operands, Demand::Phase);
    if (canFollow(kind))
      demand(summary.operands, level);
  }
}

std::optional<Verdict> SafetyAnalysis::checkRange(Value value) const {
  auto check = [&](double magnitude, double headroom, StringRef basis,
                   StringRef verb) -> std::optional<Verdict> {
    if (magnitude == 0 ||
        (magnitude >= smallest && magnitude * headroom <= largest))
      return std::nullopt;
    Verdict verdict{Pin::Full, basis, ""};
    llvm::raw_string_ostream(verdict.reason)
        << "it " << verb << " values near " << llvm::format("%.2g", magnitude)
        << ", too " << (magnitude < smallest ? "small" : "large") << " for "
        << halfName;
    return verdict;
  };
  Facts known = facts.lookup(value);
  if (auto verdict =
          known.delicacy == delicacy::sum
              ? check(known.magnitude, sumHeadroom, "assumed", "may meet")
              : check(known.magnitude, 1, "proved", "meets"))
    return verdict;
  // What follows no input is the same on any data.
  return check(observed.lookup(value),
               known.followsInput ? observedHeadroom : 1, "observed", "met");
}

StringRef SafetyAnalysis::findPattern(const OpSummary &summary,
                                      Demand demand) const {
  if (summary.kind == OpKind::Product) {
    if (multipliesPositions(summary))
      return "it multiplies only positions and constants";
    if (demand >= Demand::Singular && sumsSquares(summary))
      return "it sums squares or exponentials for a norm, which can leave the "
             "half range";
    bool isHiddenLayer = llvm::any_of(summary.operands, [&](Value operand) {
      Facts known = facts.lookup(operand);
      return known.followsInput && known.delicacy.empty();
    });
    return demand >= (isHiddenLayer ? Demand::Phase : Demand::Angle)
               ? "it computes angles, which need FP32's digits"
               : "";
  }
  if (summary.kind == OpKind::Divide && !summary.operands.empty() &&
      !facts.lookup(summary.operands.back()).splat)
    return whyUnsafe(OpKind::Power);
  if (summary.kind != OpKind::Convert)
    for (Value value : summary.narrowed)
      if (StringRef why = facts.lookup(value).delicacy; !why.empty())
        return why;
  // Rounding a table is no worse than rounding any other weight.
  if (demand >=
      (summary.kind == OpKind::Lookup ? Demand::Angle : Demand::Digits))
    return "it feeds an op that magnifies rounding errors, such as a root, a "
           "logarithm or a division";
  return "";
}

Verdict SafetyAnalysis::judge(Operation *op, const OpSummary &summary) const {
  auto getText = [&](StringRef name) {
    auto text = op->getAttrOfType<StringAttr>(name);
    return text ? text.getValue() : "";
  };
  if (StringRef pin = getText(ir::attr::pin); !pin.empty())
    return {pin == "half" ? Pin::Half : Pin::Full, getText(ir::attr::basis),
            getText(ir::attr::reason).str()};
  if (StringRef reason = whyUnsafe(summary.kind); !reason.empty())
    return {Pin::Full, "assumed", reason.str()};
  for (Value value : summary.narrowed)
    if (std::optional<Verdict> verdict = checkRange(value))
      return *verdict;
  if (StringRef reason = findPattern(summary, demands.lookup(op));
      !reason.empty())
    return {Pin::Full, "assumed", reason.str()};

  auto activations =
      llvm::make_filter_range(summary.narrowed, [&](Value value) {
        return facts.lookup(value).followsInput;
      });
  StringRef basis =
      activations.empty() ? "proved"
      : llvm::all_of(activations,
                     [&](Value value) { return observed.contains(value); })
          ? "observed"
          : "assumed";
  if (summary.kind == OpKind::Product)
    return {Pin::Half, basis, "a product, which accumulates in FP32"};
  return {Pin::Free, basis,
          "it is safe in either type, and this one costs no more",
          /*needsHalfReaders=*/summary.kind == OpKind::Convert};
}

DenseMap<Operation *, Verdict> SafetyAnalysis::judge() {
  traceDemands();
  DenseMap<Operation *, Verdict> verdicts;
  for (auto &[op, summary] : ops)
    verdicts.try_emplace(op, judge(op, summary));
  return verdicts;
}
