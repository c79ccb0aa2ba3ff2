//===- IndexMap.h - Where a view finds its elements -------------*- C++ -*-===//
//
// A kernel visits its elements in *segments*: runs of consecutive positions,
// all of one length. Seen through most views a segment is still evenly spaced,
// so the divisions that a view needs are done once for a segment, on scalars,
// and its loads stay contiguous.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_CODEGEN_INDEXMAP_H
#define DEMI_PASSES_CODEGEN_INDEXMAP_H

#include "passes/Codegen/LaneBuilder.h"

#include <optional>

namespace demi {

/// How the positions of a segment lie in a tensor.
struct Spacing {
  /// The distance between neighbours; none if it varies.
  std::optional<int64_t> stride;
  /// Whether `first / stride` is a multiple of the segment's length, which
  /// another view needs in order to keep the spacing even.
  bool isAligned = false;

  bool isUniform() const { return stride == 0; }
  /// Equal for equal spacings.
  std::pair<int64_t, int> getKey() const {
    return {stride.value_or(0), stride ? isAligned : 2};
  }
};

/// From a row-major position in an op's result to one in an operand.
class IndexMap {
public:
  /// For a view but a reshape. A gather's table is mapped as if each index were
  /// 0. An iota, which has no operand, maps to its value.
  IndexMap(mlir::Operation *op, unsigned operand);

  Spacing follow(Spacing spacing, int64_t segment) const;

  /// Consecutive places of a segment.
  struct Run {
    int64_t start, count;
  };
  /// For a part of a pad or a concat: where a segment holds a row of it, if the
  /// segment is a row of the result.
  std::optional<Run> findRun(Spacing spacing, int64_t segment) const;

  struct Mapped {
    mlir::Value position;
    /// For a part of a pad or a concat: whether the position lies in it. The
    /// mapped position is 0 where it does not.
    mlir::Value isInside;
  };
  Mapped apply(LaneBuilder &b, mlir::Value position) const;

  /// What one step of a gather's index adds to the position in its table.
  int64_t getLookupStride() const { return lookup.stride; }

private:
  /// Of `size` places in the result, `count` hold the operand: one each `step`
  /// from `start`. `stride` is their distance in the operand.
  struct Axis {
    int64_t size, stride, count = size, start = 0, step = 1;
    bool isWhole() const { return count == size && step == 1; }
  };
  void append(Axis axis);
  bool staysAligned(const Axis &moving, int64_t pace, int64_t segment) const;

  /// Outermost first. Axes that are adjacent in both tensors are merged.
  llvm::SmallVector<Axis, 4> axes;
  int64_t offset = 0;
  Axis lookup{1, 0};
};

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_INDEXMAP_H
