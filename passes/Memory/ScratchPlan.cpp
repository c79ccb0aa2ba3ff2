//===- ScratchPlan.cpp - Where the results of launches lie ----------------===//

#include "passes/Memory/ScratchPlan.h"

#include "passes/Codegen/Stages.h"
#include "passes/Distribute/Annotations.h"
#include "passes/Entry.h"
#include "passes/Memory/Packing.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// On a GPU, launches overlap unless one touches what the other writes. Sharing
/// memory would put them in line, so a buffer this small keeps its own, and a
/// larger one rests for some launches before another takes its place.
static constexpr int64_t gpuLargestPrivate = 64 << 10;
static constexpr size_t gpuRestingLaunches = 4;

bool demi::readsInStep(FusionOp kernel, Value input) {
  llvm::SmallSetVector<Value, 16> derived;
  for (auto [operand, argument] :
       llvm::zip(kernel.getInputs(), kernel.getBody().getArguments()))
    if (stripReshapes(operand) == input)
      derived.insert(argument);
  for (size_t next = 0; next < derived.size(); ++next) {
    for (Operation *user : derived[next].getUsers()) {
      if (user->hasTrait<Pointwise>() || isa<ReshapeOp>(user))
        derived.insert_range(user->getResults());
      else if (!isa<BlockReduceOp, YieldOp>(user))
        return false;
    }
  }
  return true;
}

namespace {
class ScratchPlan {
public:
  ScratchPlan(func::FuncOp function, const VariableTable &variables, bool gpu);
  int64_t assign();

private:
  /// A rank's part of a bucket counts as the bucket.
  Attribute getMemory(FlatSymbolRefAttr symbol) const {
    VariableOp variable = variables.lookup(symbol);
    return variable->hasAttr(attr::perRank) ? getBucket(variable) : symbol;
  }
  int64_t getRoom(Value value) const {
    return static_cast<int64_t>(
        llvm::alignTo(bytesOf(value.getType()), getAlignment(gpu)));
  }
  bool canOverwrite(OpResult result, Value input) const;
  bool canWriteInPlace(WriteOp write);
  /// The buffer of an input that dies in making `result`, or else a new one.
  size_t chooseBuffer(OpResult result, size_t time);

  func::FuncOp function;
  const VariableTable &variables;
  bool gpu;
  size_t rest;
  /// Time counts launches, and writes happen after the last.
  SmallVector<Operation *> launches;
  DenseMap<Operation *, size_t> times;
  /// When each value is last needed, and when it was last read before that.
  DenseMap<Value, size_t> lastUse, previousRead;
  DenseMap<Attribute, SmallVector<ReadOp, 1>> reads;
  DenseSet<Value> returned;
  DenseMap<Value, Attribute> homes;

  std::vector<Lifetime> buffers;
  DenseMap<Value, size_t> bufferOf;
  DenseSet<Value> overwritten;
};
} // namespace

ScratchPlan::ScratchPlan(func::FuncOp function, const VariableTable &variables,
                         bool gpu)
    : function(function), variables(variables), gpu(gpu),
      rest(gpu ? gpuRestingLaunches : 0) {
  DenseMap<Value, size_t> lastRead;
  for (Operation &op : function.front()) {
    if (auto read = dyn_cast<ReadOp>(op))
      reads[getMemory(read.getVariableAttr())].push_back(read);
    if (!isLaunch(&op))
      continue;
    size_t time = times[&op] = launches.size();
    launches.push_back(&op);
    for (Value input : llvm::map_range(op.getOperands(), stripReshapes)) {
      size_t &last = lastRead.try_emplace(input, time).first->second;
      if (last != time)
        previousRead[input] = last;
      lastUse[input] = last = time;
    }
    for (Value result : op.getResults())
      lastUse[result] = time;
  }
  for (Value result : getReturn(function).getOperands()) {
    returned.insert(stripReshapes(result));
    lastUse[stripReshapes(result)] = launches.size();
  }
  for (auto write : function.getOps<WriteOp>())
    lastUse[stripReshapes(write.getValue())] = launches.size();
  for (auto write : function.getOps<WriteOp>())
    if (canWriteInPlace(write))
      homes.try_emplace(stripReshapes(write.getValue()),
                        write.getVariableAttr());
}

/// Whether the launch is done with each element of `input` by the time that it
/// stores that element of `result`. A stage loads before it stores.
bool ScratchPlan::canOverwrite(OpResult result, Value input) const {
  auto kernel = dyn_cast<FusionOp>(result.getOwner());
  if (!kernel || sizeOf(input) != sizeOf(result) ||
      bytesOf(input.getType()) != bytesOf(result.getType()) ||
      !readsInStep(kernel, input))
    return false;
  if (kernel.getSchedule() == Schedule::Map)
    return true;
  // A GPU's other kernels promise that their buffers are apart.
  return !gpu && llvm::is_contained(Stages(kernel).passes.back().elementResults,
                                    result.getResultNumber());
}

bool ScratchPlan::canWriteInPlace(WriteOp write) {
  auto value = dyn_cast<OpResult>(stripReshapes(write.getValue()));
  if (!value || !isLaunch(value.getOwner()) || returned.contains(value))
    return false;
  size_t time = times.at(value.getOwner());
  FlatSymbolRefAttr symbol = write.getVariableAttr();
  return llvm::all_of(reads[getMemory(symbol)], [&](ReadOp old) {
    auto last = lastUse.find(old);
    return last == lastUse.end() || last->second < time ||
           (last->second == time && old.getVariableAttr() == symbol &&
            canOverwrite(value, old));
  });
}

size_t ScratchPlan::chooseBuffer(OpResult result, size_t time) {
  int64_t bytes = getRoom(result);
  bool isPrivate = gpu && bytes <= gpuLargestPrivate;
  size_t last = isPrivate ? launches.size() : lastUse.at(result) + rest;
  for (Value input :
       llvm::map_range(result.getOwner()->getOperands(), stripReshapes)) {
    auto buffer = bufferOf.find(input), other = previousRead.find(input);
    if (isPrivate || buffer == bufferOf.end() || lastUse.at(input) != time ||
        (other != previousRead.end() && other->second + rest >= time) ||
        !canOverwrite(result, input) || !overwritten.insert(input).second)
      continue;
    buffers[buffer->second].last = last;
    return buffer->second;
  }
  buffers.push_back({bytes, time, last});
  return buffers.size() - 1;
}

int64_t ScratchPlan::assign() {
  Builder b(function);
  int64_t inputBytes = 0;
  for (BlockArgument input : function.getArguments()) {
    function.setArgAttr(input.getArgNumber(), attr::offset,
                        b.getI64IntegerAttr(inputBytes));
    inputBytes += getRoom(input);
  }
  for (auto [time, launch] : llvm::enumerate(launches))
    for (OpResult result : launch->getResults())
      if (!homes.contains(result))
        bufferOf.try_emplace(result, chooseBuffer(result, time));

  Packing packing = pack(buffers);
  for (auto [value, buffer] : bufferOf)
    homes[value] = b.getI64IntegerAttr(inputBytes + packing.offsets[buffer]);
  for (Operation *launch : launches)
    launch->setAttr(attr::buffers, b.getArrayAttr(llvm::map_to_vector(
                                       launch->getResults(), [&](Value value) {
                                         return homes.at(value);
                                       })));
  return inputBytes + packing.bytes;
}

int64_t demi::planScratch(func::FuncOp function, const VariableTable &variables,
                          bool gpu) {
  return ScratchPlan(function, variables, gpu).assign();
}
