//===- Buckets.h - Variables that hold others end to end --------*- C++ -*-===//

#ifndef DEMI_PASSES_DISTRIBUTE_BUCKETS_H
#define DEMI_PASSES_DISTRIBUTE_BUCKETS_H

#include "dialects/demi/VariableTable.h"
#include "passes/Distribute/Annotations.h"

namespace demi {

/// Adds variables after those that a module has.
class BucketBuilder {
public:
  explicit BucketBuilder(mlir::ModuleOp module);

  ir::VariableOp addVariable(ir::Role role, const llvm::Twine &label,
                             mlir::RankedTensorType type);
  /// One that every rank has whole.
  ir::VariableOp addBucket(ir::Role role, const llvm::Twine &label,
                           int64_t size, mlir::Type elementType);
  /// What one of `ranks` ranks holds of a tensor of the type `whole`.
  ir::VariableOp addShard(const llvm::Twine &label,
                          mlir::RankedTensorType whole, int64_t ranks);
  /// A shard that lies in its own place within `bucket`.
  ir::VariableOp addPart(ir::VariableOp bucket, int64_t ranks);

  void placeWithin(ir::VariableOp member, ir::VariableOp bucket, int64_t start);
  /// Leaves `member` no memory but what the shards like `shard` have.
  void spreadOver(ir::VariableOp member, ir::VariableOp shard, int64_t start);

  mlir::SymbolTable symbols;

private:
  mlir::OpBuilder b;
  mlir::Block::iterator end;
};

/// The types in which batches read each weight, once casts have been fused.
class WeightForms {
public:
  WeightForms(mlir::ModuleOp module, const ir::VariableTable &variables);

  bool isReadInFP32(ir::VariableOp weight) const {
    return read.contains(weight);
  }
  /// Null if it has none.
  ir::VariableOp getHalfCopy(ir::VariableOp weight) const {
    return halfCopies.lookup(weight);
  }

private:
  llvm::DenseSet<ir::VariableOp> read;
  llvm::DenseMap<ir::VariableOp, ir::VariableOp> halfCopies;
};

/// The weight whose gradient `variable` accumulates, or null.
ir::VariableOp findWeight(ir::VariableOp variable,
                          const ir::VariableTable &variables);

} // namespace demi

#endif // DEMI_PASSES_DISTRIBUTE_BUCKETS_H
