//===- PlanMemory.cpp - A fixed place for every tensor --------------------===//

#include "dialects/demi/Tensor.h"
#include "dialects/demi/VariableTable.h"
#include "passes/Distribute/Annotations.h"
#include "passes/Entry.h"
#include "passes/Memory/ArenaAllocator.h"
#include "passes/Passes.h"

#include <map>

namespace demi {
#define GEN_PASS_DEF_PLANMEMORY
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

namespace {
struct Layout {
  int64_t alignment;
  /// On a GPU, launches overlap unless one touches what the other writes.
  /// Sharing memory would put them in line, so a buffer this small keeps its
  /// own, and a larger one rests for `restingLaunches` before another takes its
  /// place.
  int64_t largestPrivate;
  size_t restingLaunches;
};
} // namespace

static constexpr Layout cpuLayout{64, 0, 0};
static constexpr Layout gpuLayout{256, 64 << 10, 4};

static bool isLaunch(Operation *op) {
  return isa<FusionOp>(op) || op->hasTrait<LibraryCall>();
}

/// Whether `launch` is done with each element of `input` by the time that it
/// stores that element of a result. A map loads before it stores.
static bool readsInStep(Operation *launch, Value input) {
  auto fusion = dyn_cast<FusionOp>(launch);
  if (!fusion || fusion.getSchedule() != Schedule::Map)
    return false;
  llvm::SmallSetVector<Value, 16> derived;
  for (auto [operand, argument] :
       llvm::zip(fusion.getInputs(), fusion.getBody().getArguments()))
    if (stripReshapes(operand) == input)
      derived.insert(argument);
  for (size_t next = 0; next < derived.size(); ++next) {
    for (Operation *user : derived[next].getUsers()) {
      if (!user->hasTrait<Pointwise>() && !isa<ReshapeOp, YieldOp>(user))
        return false;
      derived.insert_range(user->getResults());
    }
  }
  return true;
}

namespace {
class ScratchPlan {
public:
  ScratchPlan(func::FuncOp function, const VariableTable &variables);
  /// Annotates the function, and returns the bytes that it needs.
  int64_t assign(const Layout &layout);

private:
  /// A rank's part of a bucket counts as the bucket.
  Attribute getMemory(FlatSymbolRefAttr symbol) const {
    VariableOp variable = variables.lookup(symbol);
    return variable->hasAttr(attr::perRank) ? getBucket(variable) : symbol;
  }
  bool canOverwrite(WriteOp write);

  func::FuncOp function;
  const VariableTable &variables;
  /// Writes happen as the call returns, so they count as the terminator.
  DenseMap<Value, Operation *> lastUser;
  DenseMap<Attribute, SmallVector<ReadOp, 1>> reads;
  DenseSet<Value> returned;
  DenseMap<Value, Attribute> homes;
};
} // namespace

ScratchPlan::ScratchPlan(func::FuncOp function, const VariableTable &variables)
    : function(function), variables(variables) {
  func::ReturnOp end = getReturn(function);
  for (Operation &op : function.front()) {
    if (auto read = dyn_cast<ReadOp>(op))
      reads[getMemory(read.getVariableAttr())].push_back(read);
    if (!isLaunch(&op))
      continue;
    for (Value operand : op.getOperands())
      lastUser[stripReshapes(operand)] = &op;
    for (Value result : op.getResults())
      lastUser[result] = &op;
  }
  for (Value result : end.getOperands()) {
    returned.insert(stripReshapes(result));
    lastUser[stripReshapes(result)] = end;
  }
  for (auto write : function.getOps<WriteOp>()) {
    lastUser[stripReshapes(write.getValue())] = end;
    if (canOverwrite(write))
      homes.try_emplace(stripReshapes(write.getValue()),
                        write.getVariableAttr());
  }
}

bool ScratchPlan::canOverwrite(WriteOp write) {
  Value value = stripReshapes(write.getValue());
  Operation *producer = value.getDefiningOp();
  if (!producer || !isLaunch(producer) || returned.contains(value))
    return false;
  FlatSymbolRefAttr symbol = write.getVariableAttr();
  return llvm::all_of(reads[getMemory(symbol)], [&](ReadOp old) {
    Operation *last = lastUser.lookup(old);
    return !last || last->isBeforeInBlock(producer) ||
           (last == producer && old.getVariableAttr() == symbol &&
            readsInStep(producer, old));
  });
}

int64_t ScratchPlan::assign(const Layout &layout) {
  Builder b(function);
  ArenaAllocator arena(layout.alignment);
  for (BlockArgument input : function.getArguments())
    function.setArgAttr(
        input.getArgNumber(), attr::offset,
        b.getI64IntegerAttr(arena.allocate(bytesOf(input.getType()))));

  DenseMap<Operation *, SmallVector<std::pair<int64_t, int64_t>>> dying;
  SmallVector<Operation *> done;
  for (Operation &op : function.front()) {
    if (!isLaunch(&op))
      continue;
    SmallVector<Attribute> buffers;
    for (Value result : op.getResults()) {
      Attribute home = homes.lookup(result);
      if (!home) {
        int64_t bytes = bytesOf(result.getType()),
                offset = arena.allocate(bytes);
        if (bytes > layout.largestPrivate)
          dying[lastUser.at(result)].emplace_back(offset, bytes);
        home = b.getI64IntegerAttr(offset);
      }
      buffers.push_back(home);
    }
    op.setAttr(attr::buffers, b.getArrayAttr(buffers));
    done.push_back(&op);
    if (done.size() > layout.restingLaunches)
      for (auto [offset, bytes] :
           dying[done[done.size() - 1 - layout.restingLaunches]])
        arena.release(offset, bytes);
  }
  return arena.size();
}

/// Gives each variable its offset, and returns the bytes that they need.
static int64_t planState(ModuleOp module, const VariableTable &variables,
                         const Layout &layout) {
  Builder b(module);
  auto place = [&](VariableOp variable, int64_t offset) {
    variable->setAttr(attr::offset, b.getI64IntegerAttr(offset));
  };
  // Accumulators come late, so that a runtime can leave them out. Shards come
  // last, and those for different numbers of ranks share their place.
  auto ordered = llvm::to_vector(module.getOps<VariableOp>());
  llvm::stable_sort(ordered, [](VariableOp lhs, VariableOp rhs) {
    return std::pair(getRanks(lhs), lhs.getRole() == Role::Accumulator) <
           std::pair(getRanks(rhs), rhs.getRole() == Role::Accumulator);
  });
  std::map<int64_t, ArenaAllocator> arenas;
  ArenaAllocator &common = arenas.emplace(0, layout.alignment).first->second;
  int64_t bytes = 0;
  for (VariableOp variable : ordered) {
    if (variable->hasAttr(attr::holder)) {
      place(variable, 0);
    } else if (!getBucket(variable)) {
      ArenaAllocator &arena =
          arenas.try_emplace(getRanks(variable), common).first->second;
      place(variable, arena.allocate(bytesOf(variable.getType())));
      bytes = std::max(bytes, arena.size());
    }
  }
  for (VariableOp member : ordered) {
    if (!getBucket(member))
      continue;
    VariableOp bucket = variables.lookup(getBucket(member));
    place(member, bucket->getAttrOfType<IntegerAttr>(attr::offset).getInt() +
                      bytesOf(member.getType().clone({getStart(member)})));
  }
  return bytes;
}

namespace {
struct PlanMemory : demi::impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    VariableTable variables(module);
    const Layout &layout = gpu ? gpuLayout : cpuLayout;
    int64_t scratchBytes = 0;
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      for (ConstantOp op : llvm::to_vector(function.getOps<ConstantOp>())) {
        op.replaceAllUsesWith(TensorBuilder(op)
                                  .read(variables.getConstant(op.getValue()))
                                  .value());
        op.erase();
      }
      scratchBytes = std::max(scratchBytes,
                              ScratchPlan(function, variables).assign(layout));
    }

    Builder b(module);
    module->setAttr(attr::stateBytes,
                    b.getI64IntegerAttr(planState(module, variables, layout)));
    module->setAttr(attr::scratchBytes, b.getI64IntegerAttr(scratchBytes));
  }
};
} // namespace
