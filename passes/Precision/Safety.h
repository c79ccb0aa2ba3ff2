//===- Safety.h - Which ops half precision would spoil ----------*- C++ -*-===//
//
// The analysis knows ops only by their `OpKind`, so training and the ONNX
// converter share it, each through a table of its own dialect.
//
// Intervals explode through products, so it tracks magnitudes instead: 1 for an
// ordinary activation or weight, and whatever the constants make of that. A
// magnitude outside the half range keeps every op that would narrow the value
// in FP32. A pattern only makes a value *delicate*, which keeps the arithmetic
// on it in FP32 and leaves products half.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_PRECISION_SAFETY_H
#define DEMI_PASSES_PRECISION_SAFETY_H

#include "passes/Precision/Placement.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Operation.h"
#include "llvm/ADT/MapVector.h"

#include <optional>
#include <string>

namespace demi {

enum class OpKind {
  /// Half, unless a hazard forbids it.
  Product,

  // These follow their neighbours.
  /// Reads rows of a weight.
  Lookup,
  /// Its results hold elements of its operands.
  Move,
  /// Makes floats of integers.
  Convert,
  Add,
  Multiply,
  /// The divisor is the last operand. Safe only if that is one known number.
  Divide,
  Maximum,
  Minimum,
  /// Its results are of about its operands' size, as those of ReLU are.
  Follow,
  /// Its results are of ordinary size whatever the operands, as those of tanh.
  Squash,

  // These stay in FP32.
  Exponential,
  Power,
  Root,
  Logarithm,
  Angle,
  /// Rounds to whole numbers.
  Rounding,
  Sum,
  RunningSum,
  /// Any other reduction, such as a mean.
  Reduction,
  Softmax,
  Normalization,
  /// Nothing is known of its results.
  Opaque,
};

/// An op, as the analysis sees it.
struct OpSummary {
  OpKind kind;
  /// The floats that its results are computed from.
  llvm::SmallVector<mlir::Value, 2> operands = {};
  /// The operands and results that its half form would narrow.
  llvm::SmallVector<mlir::Value, 3> narrowed = {};
  /// Operands that steer it and so need every digit, such as a resize's scales.
  llvm::SmallVector<mlir::Value, 0> settings = {};
  /// What it multiplies by, and the terms that it adds up for each element.
  double factor = 1, terms = 1;
};

struct Verdict {
  PlacementProblem::Pin pin;
  /// "proved", "observed", "assumed" or "policy".
  llvm::StringRef basis;
  std::string reason;
  /// It may be half only if all its readers are.
  bool needsHalfReaders = false;

  /// Leaves the basis and the reason on `op`.
  void record(mlir::Operation *op) const;
  /// Leaves the pin too, which is not `Free`, for a later analysis to keep.
  void impose(mlir::Operation *op) const;
};

/// "fp16" or "bf16". Anything else is an error at `where`, and gives null.
mlir::FloatType parseHalfType(llvm::StringRef name, mlir::Operation *where);

/// Whether an op of this kind ever follows its neighbours into half precision.
bool canFollow(OpKind kind);

/// Reads each tensor once.
class TensorScanner {
public:
  struct Extent {
    /// Of the finite magnitudes.
    double largest = 1;
    /// All elements are equal.
    bool isUniform = false;
  };
  Extent scan(mlir::ElementsAttr values);

private:
  llvm::DenseMap<mlir::Attribute, Extent> extents;
};

/// Add each value's source, and the ops in order. Then ask for the verdicts.
class SafetyAnalysis {
public:
  SafetyAnalysis(mlir::FloatType half, TensorScanner &scanner);

  void addInput(mlir::Value value);
  /// A weight's exact size says little. `values` may be null.
  void addWeight(mlir::Value value, mlir::ElementsAttr values);
  void addConstant(mlir::Value value, mlir::ElementsAttr values);
  void addOp(mlir::Operation *op, OpSummary summary);
  /// The largest finite magnitude that `value` had on sample data.
  void observe(mlir::Value value, double largest) { observed[value] = largest; }

  /// An op's `demi.pin` comes before all else.
  llvm::DenseMap<mlir::Operation *, Verdict> judge();

private:
  struct Facts {
    double magnitude = 1;
    /// Why the value is delicate, if it is.
    llvm::StringRef delicacy = {};
    /// The one number that all its elements are.
    std::optional<double> splat = {};
    /// The value that it is a view of, if any.
    mlir::Value viewed = {};
    bool isUniform = false, followsInput = false, followsWeight = false;
    /// The activations added up in a row to make it.
    int additions = 0;

    bool isFixed() const { return !followsInput && !followsWeight; }
  };
  /// What later ops ask of a value. Each level includes those before it.
  enum class Demand { None, Digits, Singular, Angle, Phase };

  Facts infer(mlir::Operation *op, const OpSummary &summary) const;
  void inferProduct(Facts &result, const OpSummary &product,
                    llvm::ArrayRef<Facts> factors) const;
  void inferSum(Facts &result, llvm::ArrayRef<Facts> terms) const;
  bool multipliesPositions(const OpSummary &product) const;
  bool sumsSquares(const OpSummary &product) const;
  void traceDemands();
  std::optional<Verdict> checkRange(mlir::Value value) const;
  llvm::StringRef findPattern(const OpSummary &summary, Demand demand) const;
  Verdict judge(mlir::Operation *op, const OpSummary &summary) const;

  TensorScanner &scanner;
  llvm::StringRef halfName;
  double smallest, largest;
  llvm::MapVector<mlir::Operation *, OpSummary> ops;
  llvm::DenseMap<mlir::Value, Facts> facts;
  llvm::DenseMap<mlir::Value, double> observed;
  llvm::DenseMap<mlir::Operation *, Demand> demands;
};

} // namespace demi

#endif // DEMI_PASSES_PRECISION_SAFETY_H
