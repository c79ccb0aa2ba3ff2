//===- ScratchPlan.h - Where the results of launches lie --------*- C++ -*-===//

#ifndef DEMI_PASSES_MEMORY_SCRATCHPLAN_H
#define DEMI_PASSES_MEMORY_SCRATCHPLAN_H

#include "dialects/demi/VariableTable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Of every buffer, in both arenas.
inline int64_t getAlignment(bool gpu) { return gpu ? 256 : 64; }

inline bool isLaunch(mlir::Operation *op) {
  return llvm::isa<ir::FusionOp>(op) || op->hasTrait<ir::LibraryCall>();
}

/// Whether a launch makes `value`, which is no reshape.
inline bool isTemporary(mlir::Value value) {
  return value.getDefiningOp() && isLaunch(value.getDefiningOp());
}

/// Whether `kernel` reads the memory of `input` only at the position that it
/// is visiting.
bool readsInStep(ir::FusionOp kernel, mlir::Value input);

/// Gives a place to the arguments of `function` and the results of its
/// launches, and returns the bytes of scratch that they need.
int64_t planScratch(mlir::func::FuncOp function,
                    const ir::VariableTable &variables, bool gpu);

} // namespace demi

#endif // DEMI_PASSES_MEMORY_SCRATCHPLAN_H
