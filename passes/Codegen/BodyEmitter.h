//===- BodyEmitter.h - The values of a kernel's body ------------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_BODYEMITTER_H
#define DEMI_PASSES_CODEGEN_BODYEMITTER_H

#include "dialects/demi/Ops.h"
#include "passes/Codegen/IndexMap.h"

namespace demi {

/// What the loops around a body know.
struct KernelContext {
  /// A pointer for each input of the fusion, and then for each result.
  llvm::SmallVector<mlir::Value> buffers;
  /// If there are any, a `random`'s stream is an index into these.
  llvm::SmallVector<mlir::Value> streams;
  int64_t segment = 1;
  /// Vector division by a constant is quick only in 32 bits.
  mlir::Type laneIndexType;
  /// The reductions that are finished, at the current row or column.
  llvm::DenseMap<mlir::Value, mlir::Value> reduced;
};

/// Emits the body's values for one vector of a segment. It pulls positions back
/// through views to the inputs, and knows nothing of how the loops walk.
class BodyEmitter {
public:
  /// Lane `i` is at `first + step + i`, and `first` starts a segment. With no
  /// lanes, values are scalars at `first`.
  BodyEmitter(LaneBuilder &b, const KernelContext &context, mlir::Value first,
              mlir::Value step, int64_t lanes);

  mlir::Value get(mlir::Value value) { return get(value, own); }
  enum class Reads : uint8_t { None, ThroughViews, All };
  /// Prefetches those reads of `value`. LLVM drops the rest.
  void prefetch(mlir::Value value, Reads reads) {
    prefetched = reads;
    get(value);
  }
  /// Supplies a value that an earlier pass over the row has kept.
  void provide(mlir::Value value, mlir::Value lanes) {
    cache[keyOf(value, own)] = lanes;
  }

private:
  /// With even spacing `value` is the segment's first position, a scalar.
  /// Otherwise it has a position for each lane.
  struct Position {
    mlir::Value value;
    Spacing spacing;
  };
  /// An operand of a pad or a concat, and the type that it is cast to.
  struct Part {
    mlir::Value value;
    mlir::Type element;
  };
  using Key = std::tuple<mlir::Value, mlir::Value, std::pair<int64_t, int>>;
  static Key keyOf(mlir::Value value, Position at) {
    return {value, at.value, at.spacing.getKey()};
  }

  mlir::Value get(mlir::Value value, Position at);
  mlir::Value get(Part part, Position at);
  mlir::Value emit(mlir::Operation *op, Position at);
  mlir::Value load(mlir::BlockArgument input, Position at);
  mlir::Value emitGather(ir::GatherOp op, Position at);
  mlir::Value emitParts(mlir::Operation *op, mlir::Type element, Position at);
  /// These give `part` where it lies, and `others` elsewhere.
  mlir::Value emitPart(Part part, const IndexMap &map, Position at,
                       mlir::Value others);
  mlir::Value emitRun(Part part, const IndexMap &map, IndexMap::Run run,
                      Position at, mlir::Value others);
  /// Computes only the value that `condition` chooses.
  mlir::Value branch(mlir::Value condition,
                     llvm::function_ref<mlir::Value()> onTrue,
                     llvm::function_ref<mlir::Value()> onFalse,
                     mlir::Type type);

  /// A scalar if the lanes agree, and otherwise a position for each.
  mlir::Value expand(Position at);
  std::pair<Position, mlir::Value> pullBack(const IndexMap &map, Position at);

  LaneBuilder &b;
  const KernelContext &context;
  Position own;
  mlir::Value step;
  int64_t lanes;
  Reads prefetched = Reads::None;
  llvm::DenseMap<Key, mlir::Value> cache;
};

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_BODYEMITTER_H
