//===- UnreadBytes.h - What a kernel leaves of its inputs -------*- C++ -*-===//

#ifndef DEMI_COMPILER_UNREADBYTES_H
#define DEMI_COMPILER_UNREADBYTES_H

#include "mlir/IR/Operation.h"

namespace demi {

/// The bytes of a launch's inputs that its lookups and slices pass over, at the
/// least: each index is taken to select a slice of its own.
uint64_t countUnreadBytes(mlir::Operation *launch);

} // namespace demi

#endif // DEMI_COMPILER_UNREADBYTES_H
