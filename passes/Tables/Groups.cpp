//===- Groups.cpp - Which tables share their launches ---------------------===//

#include "passes/Tables/Groups.h"

#include "dialects/demi/Ops.h"

using namespace mlir;
using namespace demi::ir;

/// A larger stack would only leave the cache, and take more memory.
static constexpr int64_t largestStack = 4 << 20;
/// Each is a parameter of the kernel, among which a thread must choose.
static constexpr size_t mostOnGPU = 64;

size_t demi::chooseGroupSize(size_t tables, int64_t elements, bool gpu) {
  if (tables < fewestGrouped)
    return 1;
  size_t most =
      std::clamp<size_t>(largestStack / elements, 1, gpu ? mostOnGPU : tables);
  return llvm::divideCeil(tables, llvm::divideCeil(tables, most));
}

DenseMap<Operation *, int> demi::numberEpochs(Block &body) {
  DenseMap<Operation *, int> epochs;
  int epoch = 0;
  for (Operation &op : body) {
    epochs[&op] = epoch;
    epoch += op.hasTrait<LibraryCall>() && !isa<ScatterAddOp>(op);
  }
  return epochs;
}
