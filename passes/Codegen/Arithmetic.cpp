//===- Arithmetic.cpp - What each op does to an element -------------------===//
//
// No op has a fast-math flag and none is contracted, so a value that two
// kernels both compute is the same in each, and NaNs reach the finite check.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/Arithmetic.h"

#include "passes/Codegen/CPUMath.h"
#include "passes/Codegen/GPUMath.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <limits>

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using FloatTest = arith::CmpFPredicate;
using IntegerTest = arith::CmpIPredicate;
using Int64 = std::numeric_limits<int64_t>;

static bool holdsFloats(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value));
}

static Value isNaN(LaneBuilder &b, Value x) {
  return b.compare(FloatTest::UNO, x, x);
}

/// Keeps a NaN of either side. `arith.maximumf` also orders the two zeros,
/// which doubles its cost on x86.
static Value extreme(LaneBuilder &b, bool largest, Value lhs, Value rhs) {
  if (!holdsFloats(lhs))
    return largest ? b.apply<arith::MaxSIOp>(lhs, rhs)
                   : b.apply<arith::MinSIOp>(lhs, rhs);
  if (b.hasAmpereInstructions())
    return largest ? b.apply<arith::MaximumFOp>(lhs, rhs)
                   : b.apply<arith::MinimumFOp>(lhs, rhs);
  Value wins = b.compare(largest ? FloatTest::OGT : FloatTest::OLT, lhs, rhs);
  Value chosen = b.select(wins, lhs, rhs);
  return b.select(isNaN(b, lhs), lhs, chosen);
}

static Value negate(LaneBuilder &b, Value x) {
  return holdsFloats(x) ? b.create<arith::NegFOp>(x)
                        : b.apply<arith::SubIOp>(b.integer(x, 0), x);
}

static Value emitUnary(LaneBuilder &b, UnaryKind kind, Value x) {
  switch (kind) {
  case UnaryKind::Neg:
    return negate(b, x);
  case UnaryKind::Abs:
    return holdsFloats(x) ? b.create<math::AbsFOp>(x)
                          : extreme(b, /*largest=*/true, x, negate(b, x));
  case UnaryKind::Relu:
    return extreme(b, /*largest=*/true, b.number(x, 0), x);
  case UnaryKind::Floor:
    return b.create<math::FloorOp>(x);
  case UnaryKind::Ceil:
    return b.create<math::CeilOp>(x);
  case UnaryKind::Round:
    return b.create<math::RoundEvenOp>(x);
  case UnaryKind::Exp:
    return b.isGPU() ? gpu_math::exp(b, x) : cpu_math::exp(b, x);
  case UnaryKind::Log:
    return b.create<math::LogOp>(x);
  case UnaryKind::Sqrt:
    return b.create<math::SqrtOp>(x);
  case UnaryKind::Tanh:
    return b.isGPU() ? gpu_math::tanh(b, x) : cpu_math::tanh(b, x);
  case UnaryKind::Sigmoid: {
    Value one = b.number(x, 1);
    Value power = emitUnary(b, UnaryKind::Exp, negate(b, x));
    return b.apply<arith::DivFOp>(one, b.apply<arith::AddFOp>(power, one));
  }
  case UnaryKind::Erf:
    return b.isGPU() ? gpu_math::erf(b, x) : cpu_math::erf(b, x);
  case UnaryKind::Sin:
    return b.isGPU() ? gpu_math::sin(b, x) : b.create<math::SinOp>(x);
  case UnaryKind::Cos:
    return b.isGPU() ? gpu_math::cos(b, x) : b.create<math::CosOp>(x);
  case UnaryKind::Not:
    return b.apply<arith::XOrIOp>(x, 1);
  }
  llvm_unreachable("unknown unary kind");
}

/// The processor traps on a divisor of 0, and may on one of -1.
static Value divideIntegers(LaneBuilder &b, Value lhs, Value rhs) {
  Value traps = b.compare(IntegerTest::ule, b.add(rhs, 1), b.integer(rhs, 1));
  Value quotient =
      b.apply<arith::DivSIOp>(lhs, b.select(traps, b.integer(rhs, 1), rhs));
  return b.select(traps, b.apply<arith::MulIOp>(lhs, rhs), quotient);
}

template <typename FloatOp, typename IntegerOp>
static Value applyByType(LaneBuilder &b, Value lhs, Value rhs) {
  return holdsFloats(lhs) ? b.apply<FloatOp>(lhs, rhs)
                          : b.apply<IntegerOp>(lhs, rhs);
}

static Value emitBinary(LaneBuilder &b, BinaryKind kind, Value lhs, Value rhs) {
  switch (kind) {
  case BinaryKind::Add:
    return applyByType<arith::AddFOp, arith::AddIOp>(b, lhs, rhs);
  case BinaryKind::Sub:
    return applyByType<arith::SubFOp, arith::SubIOp>(b, lhs, rhs);
  case BinaryKind::Mul:
    return applyByType<arith::MulFOp, arith::MulIOp>(b, lhs, rhs);
  case BinaryKind::Div:
    return holdsFloats(lhs) ? b.apply<arith::DivFOp>(lhs, rhs)
                            : divideIntegers(b, lhs, rhs);
  case BinaryKind::Max:
  case BinaryKind::Min:
    return extreme(b, kind == BinaryKind::Max, lhs, rhs);
  case BinaryKind::Pow:
    return b.isGPU() ? gpu_math::pow(b, lhs, rhs)
                     : b.apply<math::PowFOp>(lhs, rhs);
  case BinaryKind::And:
    return b.apply<arith::AndIOp>(lhs, rhs);
  case BinaryKind::Or:
    return b.apply<arith::OrIOp>(lhs, rhs);
  case BinaryKind::Xor:
    return b.apply<arith::XOrIOp>(lhs, rhs);
  }
  llvm_unreachable("unknown binary kind");
}

/// Brings a vector of an iota's positions, and a scalar that it is compared
/// with, down to the 32 bits that the positions were computed in.
static bool narrowToPositions(LaneBuilder &b, Value &positions, Value &scalar) {
  auto extension = positions.getDefiningOp<arith::ExtUIOp>();
  if (!extension || !getElementTypeOrSelf(extension.getIn()).isInteger(32) ||
      isa<VectorType>(scalar.getType()))
    return false;
  positions = extension.getIn();
  // No position reaches either bound.
  scalar = b.apply<arith::MinSIOp>(b.apply<arith::MaxSIOp>(scalar, -1),
                                   std::numeric_limits<int32_t>::max());
  scalar = b.resize(scalar, b.getI32Type());
  return true;
}

static Value emitCompare(LaneBuilder &b, Predicate predicate, Value lhs,
                         Value rhs) {
  // In the order of `Predicate`.
  constexpr FloatTest floats[] = {FloatTest::OEQ, FloatTest::UNE,
                                  FloatTest::OLT, FloatTest::OLE,
                                  FloatTest::OGT, FloatTest::OGE};
  constexpr IntegerTest integers[] = {IntegerTest::eq,  IntegerTest::ne,
                                      IntegerTest::slt, IntegerTest::sle,
                                      IntegerTest::sgt, IntegerTest::sge};
  auto which = llvm::to_underlying(predicate);
  if (holdsFloats(lhs))
    return b.compare(floats[which], lhs, rhs);
  if (!b.isGPU() &&
      (narrowToPositions(b, lhs, rhs) || narrowToPositions(b, rhs, lhs)))
    return b.compare(integers[which], lhs, rhs);
  // As a signed number of one bit, true would be -1.
  lhs = b.resize(lhs, b.getI64Type());
  return b.compare(integers[which], lhs, b.resize(rhs, b.getI64Type()));
}

/// Whether the low half of each FP32 in `x` is known to be 0, as when BF16s
/// have only been moved or chosen among.
static bool fitsBF16(Value x, int depth = 8) {
  auto fits = [&](Value operand) { return fitsBF16(operand, depth - 1); };
  Operation *op = x.getDefiningOp();
  if (!op || depth == 0)
    return false;
  if (APFloat number(0.0F); matchPattern(x, m_ConstantFloat(&number)))
    return number.bitcastToAPInt().countr_zero() >= 16;
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return fits(select.getTrueValue()) && fits(select.getFalseValue());
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return fits(branch.thenYield().getOperand(0)) &&
           fits(branch.elseYield().getOperand(0));
  if (auto shift = dyn_cast<arith::ShLIOp>(op)) {
    APInt distance;
    return matchPattern(shift.getRhs(), m_ConstantInt(&distance)) &&
           distance == 16;
  }
  return isa<arith::BitcastOp, arith::NegFOp, vector::BroadcastOp>(op) &&
         fits(op->getOperand(0));
}

static Value roundInIntegers(LaneBuilder &b, Value x) {
  Value bits = b.convert<arith::BitcastOp>(x, b.getI32Type());
  if (!fitsBF16(x)) {
    Value isOdd = b.apply<arith::AndIOp>(b.apply<arith::ShRUIOp>(bits, 16), 1);
    Value rounded = b.add(b.add(bits, 0x7fff), isOdd);
    // Rounding could carry a NaN's payload into the sign.
    bits = b.select(isNaN(b, x), b.integer(bits, 0x7fc00000), rounded);
  }
  return b.resize(b.apply<arith::ShRUIOp>(bits, 16), b.getI16Type());
}

/// A CPU's `truncf` is left to the target, or to `expandRoundingToBF16`.
static Value roundToBF16(LaneBuilder &b, Value x) {
  if (b.isGPU() ? !b.hasAmpereInstructions() : fitsBF16(x))
    return roundInIntegers(b, x);
  return b.convert<arith::BitcastOp>(
      b.convert<arith::TruncFOp>(x, b.getBF16Type()), b.getI16Type());
}

void demi::expandRoundingToBF16(Operation *kernels) {
  LaneBuilder b(kernels->getContext());
  kernels->walk([&](arith::BitcastOp bits) {
    auto rounding = bits.getIn().getDefiningOp<arith::TruncFOp>();
    if (!rounding || !getElementTypeOrSelf(rounding.getType()).isBF16())
      return;
    b.setInsertionPoint(bits);
    bits.replaceAllUsesWith(roundInIntegers(b, rounding.getIn()));
    bits.erase();
    rounding.erase();
  });
}

static Value widenBF16(LaneBuilder &b, Value bits) {
  Value wide = b.apply<arith::ShLIOp>(b.resize(bits, b.getI32Type()), 16);
  return b.convert<arith::BitcastOp>(wide, b.getF32Type());
}

static Value truncateSaturating(LaneBuilder &b, Value x) {
  Value result = b.convert<arith::FPToSIOp>(x, b.getI64Type());
  Value above = b.compare(FloatTest::OGE, x, b.number(x, 0x1p63));
  result = b.select(above, b.integer(result, Int64::max()), result);
  Value below = b.compare(FloatTest::OLE, x, b.number(x, -0x1p63));
  result = b.select(below, b.integer(result, Int64::min()), result);
  return b.select(isNaN(b, x), b.integer(result, 0), result);
}

/// In a kernel, a half type is only ever cast to or from FP32.
Value demi::emitCast(LaneBuilder &b, Value x, Type from, Type to) {
  if (from == to)
    return x;
  if (from.isBF16() || to.isBF16())
    return to.isBF16() ? roundToBF16(b, x) : widenBF16(b, x);
  if (from.isF16() || to.isF16())
    return to.isF16() ? b.convert<arith::TruncFOp>(x, to)
                      : b.convert<arith::ExtFOp>(x, to);
  if (to.isInteger(1))
    return emitCompare(b, Predicate::Ne, x, b.number(x, 0));
  if (from.isInteger(1))
    return to.isF32() ? b.convert<arith::UIToFPOp>(x, to) : b.resize(x, to);
  return to.isF32() ? b.convert<arith::SIToFPOp>(x, to)
                    : truncateSaturating(b, x);
}

Value demi::emitPointwise(LaneBuilder &b, Operation *op,
                          ArrayRef<Value> operands) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return emitUnary(b, unary.getKind(), operands[0]);
  if (auto binary = dyn_cast<BinaryOp>(op))
    return emitBinary(b, binary.getKind(), operands[0], operands[1]);
  if (auto compare = dyn_cast<CompareOp>(op))
    return emitCompare(b, compare.getPredicate(), operands[0], operands[1]);
  if (isa<SelectOp>(op))
    return b.select(operands[0], operands[1], operands[2]);
  return emitCast(b, operands[0], elementTypeOf(op->getOperand(0)),
                  elementTypeOf(op->getResult(0)));
}

Value demi::emitRandom(LaneBuilder &b, Value stream, Value counter,
                       Value position) {
  auto fold = [&](Value h, int64_t shift) {
    return b.apply<arith::XOrIOp>(h, b.apply<arith::ShRUIOp>(h, shift));
  };
  auto scramble = [&](Value h) {
    return b.multiply(fold(b.multiply(h, 0x7feb352d), 15), 0x846ca68b);
  };
  auto mix = [&](Value h) { return fold(scramble(fold(h, 16)), 16); };
  Type word = b.getI32Type();
  Value low = b.resize(counter, word);
  Value high = b.resize(b.apply<arith::ShRUIOp>(counter, 32), word);
  Value call = mix(b.add(mix(b.apply<arith::XOrIOp>(low, 0x9e3779b9)), high));
  Value first = mix(b.add(call, stream));
  Value second = mix(
      b.apply<arith::XOrIOp>(b.apply<arith::XOrIOp>(first, call), 0x85ebca6b));

  // `mix(mix(position + first) ^ second)`. A fold by 16 is linear and undoes
  // itself, so the two that meet in the middle leave only one of `second`.
  Value bits = scramble(fold(b.add(b.resize(position, word), first), 16));
  bits = scramble(b.apply<arith::XOrIOp>(bits, fold(second, 16)));
  bits = b.apply<arith::ShRUIOp>(fold(bits, 16), 8);
  Value whole = b.convert<arith::SIToFPOp>(bits, b.getF32Type());
  return b.apply<arith::MulFOp>(whole, b.number(whole, 0x1p-24));
}

Value demi::emitIdentity(LaneBuilder &b, ReduceKind kind, Type element) {
  if (kind == ReduceKind::Sum)
    return b.constant(b.getZeroAttr(element));
  bool isMax = kind == ReduceKind::Max;
  if (element.isInteger())
    return b.constant(b.getI64IntegerAttr(isMax ? Int64::min() : Int64::max()));
  constexpr float infinity = std::numeric_limits<float>::infinity();
  return b.constant(b.getF32FloatAttr(isMax ? -infinity : infinity));
}

Value demi::emitCombine(LaneBuilder &b, ReduceKind kind, Value lhs, Value rhs) {
  return kind == ReduceKind::Sum
             ? emitBinary(b, BinaryKind::Add, lhs, rhs)
             : extreme(b, kind == ReduceKind::Max, lhs, rhs);
}

Value demi::emitAcrossLanes(LaneBuilder &b, ReduceKind kind, Value lanes) {
  int64_t count = cast<VectorType>(lanes.getType()).getNumElements();
  // A fixed tree, so that the order of a sum is not LLVM's to choose.
  auto width = static_cast<int64_t>(llvm::PowerOf2Ceil(count));
  if (width != count) {
    Value filler =
        b.spread(emitIdentity(b, kind, getElementTypeOrSelf(lanes)), count);
    lanes = b.create<vector::ShuffleOp>(lanes, filler,
                                        llvm::to_vector(llvm::seq(width)));
  }
  for (; width > 1; width /= 2) {
    auto take = [&](int64_t begin, int64_t end) -> Value {
      return b.create<vector::ShuffleOp>(
          lanes, lanes, llvm::to_vector(llvm::seq(begin, end)));
    };
    Value low = take(0, width / 2);
    lanes = emitCombine(b, kind, take(width / 2, width), low);
  }
  return b.create<vector::ExtractOp>(lanes, 0);
}
