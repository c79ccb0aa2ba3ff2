//===- Arithmetic.h - What each op does to an element -----------*- C++ -*-===//

#ifndef DEMI_PASSES_CODEGEN_ARITHMETIC_H
#define DEMI_PASSES_CODEGEN_ARITHMETIC_H

#include "dialects/demi/Ops.h"
#include "passes/Codegen/LaneBuilder.h"

namespace demi {

/// The result of a pointwise op, from its operands at the same place.
mlir::Value emitPointwise(LaneBuilder &b, mlir::Operation *op,
                          llvm::ArrayRef<mlir::Value> operands);

mlir::Value emitCast(LaneBuilder &b, mlir::Value x, mlir::Type from,
                     mlir::Type to);

/// Has a CPU's kernels round in integers. Where no instruction rounds to BF16,
/// LLVM would call a function for each lane.
void expandRoundingToBF16(mlir::Operation *kernels);

/// `stream` has 32 bits.
mlir::Value emitRandom(LaneBuilder &b, mlir::Value stream, mlir::Value counter,
                       mlir::Value position);

/// What a reduction starts from.
mlir::Value emitIdentity(LaneBuilder &b, ir::ReduceKind kind,
                         mlir::Type element);
mlir::Value emitCombine(LaneBuilder &b, ir::ReduceKind kind, mlir::Value lhs,
                        mlir::Value rhs);
/// Reduces the lanes of a vector to a scalar.
mlir::Value emitAcrossLanes(LaneBuilder &b, ir::ReduceKind kind,
                            mlir::Value lanes);

} // namespace demi

#endif // DEMI_PASSES_CODEGEN_ARITHMETIC_H
