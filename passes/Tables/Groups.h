//===- Groups.h - Which tables share their launches -------------*- C++ -*-===//

#ifndef DEMI_PASSES_TABLES_GROUPS_H
#define DEMI_PASSES_TABLES_GROUPS_H

#include "mlir/IR/Block.h"
#include "llvm/ADT/DenseMap.h"

namespace demi {

/// With fewer, stacking their rows costs more than the launches that it saves.
inline constexpr size_t fewestGrouped = 4;

/// How many of `tables` go into each group, if each adds `elements` to its
/// stack.
size_t chooseGroupSize(size_t tables, int64_t elements, bool gpu);

/// For each op, how many library calls other than scatters come before it.
/// Joining ops of one epoch keeps nothing alive through a layer.
llvm::DenseMap<mlir::Operation *, int> numberEpochs(mlir::Block &body);

} // namespace demi

#endif // DEMI_PASSES_TABLES_GROUPS_H
