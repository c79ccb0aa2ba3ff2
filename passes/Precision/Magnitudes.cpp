//===- Magnitudes.cpp - What is known of each value -----------------------===//
//
// The forward half of `SafetyAnalysis`.
//
//===----------------------------------------------------------------------===//

#include "passes/Precision/Delicacies.h"
#include "passes/Precision/Safety.h"

#include "dialects/demi/Ops.h"

#include <cmath>
#include <cstring>

using namespace mlir;
using namespace demi;

/// From here on FP16 cannot hold the fractions of a sum.
static constexpr double swampingMagnitude = 1024;
/// A term this many times smaller than another loses most of its digits to it.
static constexpr double swampingRatio = 64;
static constexpr int longestHalfSum = 2;
static constexpr double longSum = 1024;

/// Small factors would pile up from layer to layer, although in a network that
/// works the sums make up for them.
static double roundToOrdinary(double magnitude) {
  bool isOrdinary =
      magnitude == 0 || (magnitude >= 0x1p-8 && magnitude < swampingMagnitude);
  return isOrdinary ? 1 : magnitude;
}

/// Infinities and NaNs do not count, since half types hold them.
template <typename Number>
static TensorScanner::Extent measure(ArrayRef<char> bytes) {
  Number most = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Number)) {
    Number element;
    std::memcpy(&element, bytes.data() + at, sizeof element);
    if (std::abs(element) > most && std::isfinite(element))
      most = std::abs(element);
  }
  return {most, bytes.empty() || bytes.drop_front(sizeof(Number)) ==
                                     bytes.drop_back(sizeof(Number))};
}

static std::optional<double> getOnlyValue(ElementsAttr values) {
  auto splat = dyn_cast_if_present<SplatElementsAttr>(values);
  if (splat && isa<FloatType>(splat.getElementType()))
    return splat.getSplatValue<APFloat>().convertToDouble();
  if (splat && splat.getElementType().isInteger())
    return splat.getSplatValue<APInt>().roundToDouble(
        splat.getElementType().getIntOrFloatBitWidth() > 1 &&
        !splat.getElementType().isUnsignedInteger());
  return std::nullopt;
}

TensorScanner::Extent TensorScanner::scan(ElementsAttr values) {
  if (std::optional<double> only = getOnlyValue(values))
    return {std::isfinite(*only) ? std::abs(*only) : 0, /*isUniform=*/true};
  if (!values || !isa<Float32Type, Float64Type>(values.getElementType()))
    return {};
  auto [entry, isNew] = extents.try_emplace(values);
  if (isNew) {
    SmallVector<char> storage;
    ArrayRef<char> bytes = ir::getBytes(values, storage);
    entry->second = values.getElementType().isF32() ? measure<float>(bytes)
                                                    : measure<double>(bytes);
  }
  return entry->second;
}

void SafetyAnalysis::addInput(Value value) {
  facts[value] = {.delicacy = delicacy::input, .followsInput = true};
}

void SafetyAnalysis::addWeight(Value value, ElementsAttr values) {
  auto [most, isUniform] = scanner.scan(values);
  // A uniform matrix may be there to take a sum or a mean, so its size matters.
  isUniform &= most > 0;
  facts[value] = {.magnitude = isUniform ? most : roundToOrdinary(most),
                  .isUniform = isUniform,
                  .followsWeight = true};
}

void SafetyAnalysis::addConstant(Value value, ElementsAttr values) {
  auto [most, isUniform] = scanner.scan(values);
  facts[value] = {
      .magnitude = most, .splat = getOnlyValue(values), .isUniform = isUniform};
}

void SafetyAnalysis::addOp(Operation *op, OpSummary summary) {
  Facts inferred = infer(op, summary);
  // A result that was added as a constant stays one.
  for (Value result : op->getResults())
    facts.try_emplace(result, inferred);
  ops[op] = std::move(summary);
}

bool SafetyAnalysis::multipliesPositions(const OpSummary &product) const {
  return llvm::all_of(
      ArrayRef(product.operands).take_front(2), [&](Value operand) {
        Facts known = facts.lookup(operand);
        return known.isFixed() || known.delicacy == delicacy::integer;
      });
}

bool SafetyAnalysis::sumsSquares(const OpSummary &product) const {
  SmallVector<Value, 2> sources;
  for (Value operand : ArrayRef(product.operands).take_front(2)) {
    Facts known = facts.lookup(operand);
    if (known.delicacy == delicacy::unbounded)
      return true;
    sources.push_back(known.viewed ? known.viewed : operand);
  }
  return sources.size() == 2 && sources[0] == sources[1];
}

void SafetyAnalysis::inferProduct(Facts &result, const OpSummary &product,
                                  ArrayRef<Facts> factors) const {
  result.magnitude = product.factor;
  for (const Facts &factor : factors)
    result.magnitude *= factor.magnitude;
  // With equal coefficients no terms cancel.
  if (product.terms >= longSum &&
      llvm::any_of(factors,
                   [](const Facts &factor) { return factor.isUniform; })) {
    result.magnitude *= product.terms;
    result.delicacy = delicacy::sum;
    return;
  }
  // A sum outgrows its largest term.
  result.magnitude = roundToOrdinary(result.magnitude) *
                     (result.magnitude < swampingMagnitude ? 1 : 2);
  result.delicacy =
      multipliesPositions(product) ? StringRef(delicacy::integer) : "";
}

void SafetyAnalysis::inferSum(Facts &result, ArrayRef<Facts> terms) const {
  auto activations = llvm::count_if(
      terms, [](const Facts &term) { return term.followsInput; });
  result.additions += static_cast<int>(std::max<ptrdiff_t>(activations - 1, 0));
  if (result.additions > longestHalfSum)
    result.delicacy = delicacy::runningSum;
  for (const Facts &term : terms)
    if (term.followsInput && term.magnitude > 0 && result.delicacy.empty() &&
        term.magnitude * swampingRatio <= result.magnitude)
      result.delicacy = delicacy::smallUpdate;
}

SafetyAnalysis::Facts SafetyAnalysis::infer(Operation *op,
                                            const OpSummary &summary) const {
  using enum OpKind;
  Facts result;
  for (Value operand : op->getOperands()) {
    result.followsInput |= facts.lookup(operand).followsInput;
    result.followsWeight |= facts.lookup(operand).followsWeight;
  }
  if (summary.kind == Opaque)
    return {.delicacy = delicacy::unknown, .followsInput = true};
  if (summary.kind == Convert)
    result.delicacy = delicacy::integer;
  auto operands = llvm::map_to_vector<2>(
      summary.operands, [&](Value operand) { return facts.lookup(operand); });
  if (operands.empty() ||
      llvm::is_contained({Squash, Logarithm, Angle, Softmax, Normalization},
                         summary.kind))
    return result;

  const Facts &first = operands.front(), &last = operands.back();
  result.magnitude = 0;
  for (const Facts &operand : operands) {
    result.magnitude = std::max(result.magnitude, operand.magnitude);
    if (summary.kind == Move || summary.kind == Add)
      result.additions = std::max(result.additions, operand.additions);
    if (result.delicacy.empty())
      result.delicacy = operand.delicacy;
  }

  switch (summary.kind) {
  case Product:
    inferProduct(result, summary, ArrayRef(operands).take_front(2));
    break;
  case Move:
    if (operands.size() == 1) {
      result.splat = first.splat;
      result.isUniform = first.isUniform;
      result.viewed = first.viewed ? first.viewed : summary.operands.front();
    }
    break;
  case Add:
    inferSum(result, operands);
    break;
  case Multiply:
    result.magnitude = first.magnitude * last.magnitude;
    if (summary.operands.front() == summary.operands.back())
      result.delicacy = delicacy::unbounded;
    break;
  case Divide:
    if (last.magnitude != 0)
      result.magnitude =
          (operands.size() > 1 ? first.magnitude : 1) / last.magnitude;
    // A quotient of two such values, or a mean, is ordinary again.
    if (!last.isFixed() || result.delicacy == delicacy::sum)
      result.delicacy =
          first.delicacy == delicacy::integer ? first.delicacy : "";
    break;
  case Maximum:
  case Minimum:
    // A far bound of a clamp does not make the value large.
    for (auto [bound, other] :
         {std::pair(&first, &last), std::pair(&last, &first)})
      if (bound->splat.value_or(0) * (summary.kind == Minimum ? 1 : -1) > 0)
        result.magnitude = other->magnitude;
    break;
  case Root:
    result.magnitude = std::sqrt(result.magnitude);
    result.delicacy = "";
    break;
  case Exponential:
  case Power:
    result.magnitude = 1;
    result.delicacy = delicacy::unbounded;
    break;
  case Sum:
  case RunningSum:
    result.magnitude *= summary.terms;
    result.delicacy = delicacy::sum;
    break;
  default:
    break;
  }
  if (result.magnitude >= swampingMagnitude && result.delicacy.empty())
    result.delicacy = delicacy::swamping;
  return result;
}
