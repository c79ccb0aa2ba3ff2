//===- Annotations.h - Where variables lie among the ranks ------*- C++ -*-===//

#ifndef DEMI_PASSES_DISTRIBUTE_ANNOTATIONS_H
#define DEMI_PASSES_DISTRIBUTE_ANNOTATIONS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace demi::ir {

namespace attr {
using llvm::StringLiteral;

// On a variable with no memory of its own.
/// A symbol: the bucket whose memory it shares. A function touches either a
/// bucket's members, or the bucket and its parts.
inline constexpr StringLiteral within = "demi.within";
/// A string: the label of the shards that hold it between them.
inline constexpr StringLiteral holder = "demi.holder";
/// An integer: the element of either at which it begins.
inline constexpr StringLiteral start = "demi.start";
/// In place of `start`: it is this rank's part of the bucket.
inline constexpr StringLiteral perRank = "demi.per_rank";

// On a bucket that every rank has whole.
/// Marks it as one. Only its members have names that a runtime needs.
inline constexpr StringLiteral bucket = "demi.bucket";
/// A string: the collective that sums it after a step's last batch.
inline constexpr StringLiteral summedBy = "demi.summed_by";

// On a variable or an entry.
/// An integer: it exists only in runs of so many ranks.
inline constexpr StringLiteral ranks = "demi.ranks";

} // namespace attr

/// 0 for what exists on any number of ranks.
inline int64_t getRanks(mlir::Operation *op) {
  auto ranks = op->getAttrOfType<mlir::IntegerAttr>(attr::ranks);
  return ranks ? ranks.getInt() : 0;
}

inline int64_t getStart(mlir::Operation *variable) {
  auto start = variable->getAttrOfType<mlir::IntegerAttr>(attr::start);
  return start ? start.getInt() : 0;
}

/// Null for a variable that lies within no bucket.
inline mlir::FlatSymbolRefAttr getBucket(mlir::Operation *variable) {
  return variable->getAttrOfType<mlir::FlatSymbolRefAttr>(attr::within);
}

} // namespace demi::ir

#endif // DEMI_PASSES_DISTRIBUTE_ANNOTATIONS_H
