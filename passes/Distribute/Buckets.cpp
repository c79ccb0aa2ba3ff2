//===- Buckets.cpp - Variables that hold others end to end ----------------===//

#include "passes/Distribute/Buckets.h"

#include "passes/Entry.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

BucketBuilder::BucketBuilder(ModuleOp module)
    : symbols(module), b(module.getContext()), end(module.begin()) {
  for (auto variable : module.getOps<VariableOp>())
    end = std::next(variable->getIterator());
}

VariableOp BucketBuilder::addVariable(Role role, const Twine &label,
                                      RankedTensorType type) {
  auto variable =
      b.create<VariableOp>(b.getUnknownLoc(), label.str(), role, label.str(),
                           type, /*initial=*/nullptr, /*reason=*/nullptr);
  symbols.insert(variable, end);
  return variable;
}

VariableOp BucketBuilder::addBucket(Role role, const Twine &label, int64_t size,
                                    Type elementType) {
  VariableOp bucket =
      addVariable(role, label, RankedTensorType::get({size}, elementType));
  bucket->setAttr(attr::bucket, b.getUnitAttr());
  return bucket;
}

VariableOp BucketBuilder::addShard(const Twine &label, RankedTensorType whole,
                                   int64_t ranks) {
  VariableOp shard = addVariable(Role::Bucket, label + ".of" + Twine(ranks),
                                 whole.clone({whole.getNumElements() / ranks}));
  shard.setLabel(label.str());
  shard->setAttr(attr::ranks, b.getI64IntegerAttr(ranks));
  return shard;
}

VariableOp BucketBuilder::addPart(VariableOp bucket, int64_t ranks) {
  VariableOp part = addShard(bucket.getLabel(), bucket.getType(), ranks);
  part->setAttr(attr::within, FlatSymbolRefAttr::get(bucket));
  part->setAttr(attr::perRank, b.getUnitAttr());
  return part;
}

void BucketBuilder::placeWithin(VariableOp member, VariableOp bucket,
                                int64_t start) {
  member->setAttr(attr::within, FlatSymbolRefAttr::get(bucket));
  member->setAttr(attr::start, b.getI64IntegerAttr(start));
}

void BucketBuilder::spreadOver(VariableOp member, VariableOp shard,
                               int64_t start) {
  member->setAttr(attr::holder, shard.getLabelAttr());
  member->setAttr(attr::start, b.getI64IntegerAttr(start));
}

WeightForms::WeightForms(ModuleOp module, const VariableTable &variables) {
  for (auto function : module.getOps<func::FuncOp>()) {
    StringRef kind = getEntryKind(function);
    if (kind == "prepare") {
      for (auto write : function.getOps<WriteOp>())
        if (auto narrow = write.getValue().getDefiningOp<CastOp>())
          halfCopies[variables.getSource(narrow.getInput())] =
              variables.lookup(write.getVariableAttr());
    } else if (kind != "update") {
      for (auto op : function.getOps<ReadOp>())
        read.insert(variables.getSource(op));
    }
  }
}

VariableOp demi::findWeight(VariableOp variable,
                            const VariableTable &variables) {
  auto symbol = variable->getAttrOfType<FlatSymbolRefAttr>(attr::gradient);
  return symbol ? variables.lookup(symbol) : nullptr;
}
