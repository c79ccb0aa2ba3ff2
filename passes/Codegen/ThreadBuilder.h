//===- ThreadBuilder.h - The code of one GPU thread -------------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_THREADBUILDER_H
#define DEMI_PASSES_CODEGEN_THREADBUILDER_H

#include "dialects/demi/Ops.h"
#include "passes/Codegen/LaneBuilder.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

inline constexpr int64_t warpSize = 32;

/// The widest vector, of `most` lanes or fewer, that divides `length`.
int64_t fitLanes(int64_t most, int64_t length);

/// Both have one dimension.
struct Grid {
  int64_t blocks, threads;
};

/// Builds the kernel of a launch. It hides how threads are numbered, and how
/// they talk to each other.
class ThreadBuilder : public LaneBuilder {
public:
  /// Appends the `gpu.module` that kernels go into.
  static mlir::Block *createModule(mlir::ModuleOp parent);
  static void addDialects(mlir::DialectRegistry &registry);

  /// Starts a function that takes a pointer for each operand of `launch`, and
  /// then one for each result.
  ThreadBuilder(mlir::Operation *launch, llvm::StringRef name,
                mlir::Block *kernels, int64_t architecture);

  mlir::ValueRange getBuffers() const { return entry->getArguments(); }
  /// Promises that no result overwrites an input, so that loads may move.
  void assumeNoOverlap();

  struct Place {
    mlir::Value block, thread;
  };
  /// Fixes the grid, and tells a thread where it is.
  Place enter(Grid grid);

  /// The scalar of the thread whose number differs in the bits of `mask`. All
  /// threads of the warp take part.
  mlir::Value exchange(mlir::Value value, int64_t mask);
  /// Waits for all threads of the block.
  void barrier();
  /// Memory that a block shares, and a thread's own. The latter becomes
  /// registers.
  mlir::Value allocateShared(mlir::Type element, int64_t count);
  mlir::Value allocate(mlir::Value initial);
  /// Gives an allocation `next` of what it holds.
  void update(mlir::Value slot,
              llvm::function_ref<mlir::Value(mlir::Value)> next);
  mlir::Value read(mlir::Value slot);
  void addAtomically(mlir::Value buffer, mlir::Value position,
                     mlir::Value value);
  /// Keeps the greater of two unsigned integers.
  void raiseAtomically(mlir::Value buffer, mlir::Value position,
                       mlir::Value value);

  // A null condition is one that always holds.
  /// Whether `value < limit`, for a `value` that is known to be below `bound`.
  mlir::Value isBelow(mlir::Value value, int64_t limit, int64_t bound);
  mlir::Value both(mlir::Value lhs, mlir::Value rhs);
  mlir::Value selectIf(mlir::Value condition, mlir::Value onTrue,
                       mlir::Value onFalse) {
    return condition ? select(condition, onTrue, onFalse) : onTrue;
  }
  void when(mlir::Value condition, llvm::function_ref<void()> body);
  /// A loop, which is unrolled if it has no more than `unrolled` rounds.
  void repeat(int64_t count, llvm::function_ref<void(mlir::Value)> body,
              int64_t unrolled = 1);

private:
  mlir::Operation *launch;
  mlir::Block *entry;
  unsigned sharedCount = 0;
};

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_THREADBUILDER_H
