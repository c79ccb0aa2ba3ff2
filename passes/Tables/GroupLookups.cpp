//===- GroupLookups.cpp - Many tables in one launch -----------------------===//

#include "passes/Entry.h"
#include "passes/Tables/Groups.h"
#include "passes/Tables/Passes.h"
#include "passes/Tables/Stacker.h"

#include "llvm/ADT/MapVector.h"

namespace demi {
#define GEN_PASS_DEF_GROUPLOOKUPS
#include "passes/Tables/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Each check is a buffer of its own to the runtime, so it must be aligned.
static constexpr int64_t floatsPerCheck = 64;

static void groupChecks(func::FuncOp function, Stacker &stacker) {
  func::ReturnOp end = getReturn(function);
  DenseMap<Operation *, int> epochs = numberEpochs(function.front());
  llvm::MapVector<std::pair<Type, int>, SmallVector<unsigned>> groups;
  for (unsigned i : llvm::seq(function.getNumResults()))
    if (auto largest =
            stripReshapes(end.getOperand(i)).getDefiningOp<ReduceOp>();
        largest && function.getResultAttr(i, attr::indexCheck))
      groups[{largest.getInput().getType(), epochs[largest]}].push_back(i);

  BitVector replaced(function.getNumResults());
  SmallVector<Value> checks;
  SmallVector<DictionaryAttr> descriptions;
  TensorBuilder b(UnknownLoc::get(function.getContext()), end);
  for (ArrayRef<unsigned> members : llvm::make_second_range(groups)) {
    if (members.size() < fewestGrouped)
      continue;
    Value flags = stacker.tryStack(llvm::map_to_vector(
        members, [&](unsigned i) { return end.getOperand(i); }));
    if (!flags)
      continue;
    b.setInsertionPointAfterValue(flags);
    int64_t count = std::ssize(members);
    checks.push_back(
        broadcast(reshape(b.wrap(flags), {count, 1}), {count, floatsPerCheck}));
    auto list = [&](StringRef name) -> NamedAttribute {
      return {name,
              b.getArrayAttr(llvm::map_to_vector(members, [&](unsigned i) {
                Attribute own = function.getResultAttr(i, name);
                return own ? own : b.getStringAttr("");
              }))};
    };
    descriptions.push_back(
        b.getDictionaryAttr({list(attr::indexCheck), list(attr::name)}));
    for (unsigned i : members)
      replaced.set(i);
  }
  end->eraseOperands(replaced);
  (void)function.eraseResults(replaced);
  appendResults(function, checks, descriptions);
}

/// For each value that comes of a table's rows, the type of those rows.
static DenseMap<Value, RankedTensorType> followLookups(Block &body) {
  DenseMap<Value, RankedTensorType> rows;
  for (Operation &op : body) {
    if (auto gather = dyn_cast<GatherOp>(op); gather && findTable(gather))
      rows[gather] = gather.getType();
    if (!commutesWithStacking(&op))
      continue;
    for (Value operand : op.getOperands())
      if (RankedTensorType type = rows.lookup(operand))
        rows.try_emplace(op.getResult(0), type);
  }
  return rows;
}

/// The `concat` of `parts` as a view of their stack, or null.
static Value join(ValueRange parts, ConcatOp op, Stacker &stacker) {
  Value stacked = parts.size() > 1 ? stacker.tryStack(parts) : nullptr;
  if (!stacked)
    return nullptr;
  TensorBuilder b(op);
  auto axis = static_cast<int64_t>(op.getAxis());
  Shape shape(shapeOf(parts[0]));
  shape[axis] *= std::ssize(parts);
  return reshape(moveAxis(b.wrap(stacked), 0, axis), shape);
}

namespace {
struct GroupLookups : demi::impl::GroupLookupsBase<GroupLookups> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    Stacker stacker(&getContext());
    groupChecks(function, stacker);
    DenseMap<Value, RankedTensorType> rows = followLookups(function.front());
    for (ConcatOp op : llvm::to_vector(function.getOps<ConcatOp>()))
      groupParts(op, rows, stacker);
    eraseDeadOps(function);
  }

  void groupParts(ConcatOp op, const DenseMap<Value, RankedTensorType> &rows,
                  Stacker &stacker) {
    SmallVector<Value> inputs(op.getInputs()), joined;
    for (ArrayRef<Value> rest = inputs; !rest.empty();) {
      RankedTensorType type = rows.lookup(rest[0]);
      ArrayRef<Value> run = rest.take_while([&](Value part) {
        return part.getType() == rest[0].getType() && rows.lookup(part) == type;
      });
      rest = rest.drop_front(run.size());
      size_t size =
          type ? chooseGroupSize(run.size(), type.getNumElements(), gpu) : 1;
      for (size_t first = 0; first < run.size(); first += size) {
        ValueRange parts = run.drop_front(first).take_front(size);
        if (Value whole = join(parts, op, stacker))
          joined.push_back(whole);
        else
          llvm::append_range(joined, parts);
      }
    }
    if (joined.size() == 1)
      op.replaceAllUsesWith(joined.front());
    else
      op->setOperands(joined);
  }
};
} // namespace
