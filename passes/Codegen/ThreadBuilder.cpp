//===- ThreadBuilder.cpp - The code of one GPU thread ---------------------===//

#include "passes/Codegen/ThreadBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using LLVM::LLVMDialect;

/// NVPTX's address spaces.
static constexpr unsigned globalMemory = 1, sharedMemory = 3;

int64_t demi::fitLanes(int64_t most, int64_t length) {
  // Never 2: where two floats are rounded to a half type and stored, LLVM 21
  // drops the rounding, and stores their low bits.
  return length % most == 0 ? most : length % 4 == 0 ? 4 : 1;
}

Block *ThreadBuilder::createModule(ModuleOp parent) {
  auto b = OpBuilder::atBlockEnd(parent.getBody());
  return b.create<gpu::GPUModuleOp>(b.getUnknownLoc(), "kernels").getBody();
}

void ThreadBuilder::addDialects(DialectRegistry &registry) {
  registry.insert<LLVMDialect, arith::ArithDialect, gpu::GPUDialect,
                  math::MathDialect, scf::SCFDialect, vector::VectorDialect>();
}

/// A GPU computes in 64 bits at a fraction of the speed. The margin is for
/// threads past the end, and for the sums on the way to a position.
static bool fitsIn32Bits(Operation *launch) {
  auto isSmall = [](Value value) { return sizeOf(value) < (3 << 29); };
  return !launch
              ->walk([&](Operation *op) {
                return WalkResult(
                    success(llvm::all_of(op->getOperands(), isSmall) &&
                            llvm::all_of(op->getResults(), isSmall)));
              })
              .wasInterrupted();
}

ThreadBuilder::ThreadBuilder(Operation *launch, StringRef name, Block *kernels,
                             int64_t architecture)
    : LaneBuilder(launch->getContext(), architecture), launch(launch) {
  if (fitsIn32Bits(launch))
    indexType = getI32Type();
  SmallVector<Type> tensors(launch->getOperandTypes());
  llvm::append_range(tensors, launch->getResultTypes());
  SmallVector<Type> pointers(tensors.size(),
                             getType<LLVM::LLVMPointerType>(globalMemory));
  setInsertionPointToEnd(kernels);
  auto function = create<LLVM::LLVMFuncOp>(
      name,
      LLVM::LLVMFunctionType::get(getType<LLVM::LLVMVoidType>(), pointers));
  function->setAttr("nvvm.kernel", getUnitAttr());
  function.setAllArgAttrs(llvm::map_to_vector(tensors, [&](Type tensor) {
    return getDictionaryAttr({{LLVMDialect::getDereferenceableAttrName(),
                               getI64IntegerAttr(bytesOf(tensor))}});
  }));
  entry = function.addEntryBlock(*this);
  setInsertionPointToStart(entry);
  setInsertionPoint(create<LLVM::ReturnOp>(ValueRange()));
}

void ThreadBuilder::assumeNoOverlap() {
  auto function = cast<LLVM::LLVMFuncOp>(entry->getParentOp());
  for (unsigned i : llvm::seq(function.getNumArguments())) {
    function.setArgAttr(i, LLVMDialect::getNoAliasAttrName(), getUnitAttr());
    if (i < launch->getNumOperands())
      function.setArgAttr(i, LLVMDialect::getReadonlyAttrName(), getUnitAttr());
  }
}

ThreadBuilder::Place ThreadBuilder::enter(Grid grid) {
  entry->getParentOp()->setAttr(
      "nvvm.reqntid", getDenseI32ArrayAttr(static_cast<int32_t>(grid.threads)));
  auto narrow = [&](Value id) {
    return create<arith::IndexCastUIOp>(indexType, id);
  };
  Value block =
      create<gpu::BlockIdOp>(gpu::Dimension::x, getIndexAttr(grid.blocks));
  Value thread =
      create<gpu::ThreadIdOp>(gpu::Dimension::x, getIndexAttr(grid.threads));
  return {narrow(block), narrow(thread)};
}

Value ThreadBuilder::exchange(Value value, int64_t mask) {
  if (!value.getType().isInteger(64))
    return create<gpu::ShuffleOp>(value, static_cast<int32_t>(mask), warpSize,
                                  gpu::ShuffleMode::XOR)
        .getShuffleResult();
  auto exchangeWord = [&](Value bits) {
    return resize(exchange(resize(bits, getI32Type()), mask), getI64Type());
  };
  Value high = exchangeWord(apply<arith::ShRUIOp>(value, 32));
  return apply<arith::OrIOp>(exchangeWord(value),
                             apply<arith::ShLIOp>(high, 32));
}

void ThreadBuilder::barrier() { create<gpu::BarrierOp>(); }

Value ThreadBuilder::allocateShared(Type element, int64_t count) {
  auto function = cast<LLVM::LLVMFuncOp>(entry->getParentOp());
  auto global = OpBuilder(function).create<LLVM::GlobalOp>(
      getLoc(), LLVM::LLVMArrayType::get(element, count), /*isConstant=*/false,
      LLVM::Linkage::Internal,
      (function.getName() + "_shared" + Twine(sharedCount++)).str(),
      Attribute(), /*alignment=*/16, sharedMemory);
  InsertionGuard guard(*this);
  setInsertionPointToStart(entry);
  return create<LLVM::AddressOfOp>(global);
}

Value ThreadBuilder::allocate(Value initial) {
  Value slot;
  {
    InsertionGuard guard(*this);
    setInsertionPointToStart(entry);
    slot = create<LLVM::AllocaOp>(getType<LLVM::LLVMPointerType>(),
                                  initial.getType(), index(1));
  }
  create<LLVM::StoreOp>(initial, slot);
  return slot;
}

Value ThreadBuilder::read(Value slot) {
  return create<LLVM::LoadOp>(
      slot.getDefiningOp<LLVM::AllocaOp>().getElemType(), slot);
}

void ThreadBuilder::update(Value slot, function_ref<Value(Value)> next) {
  create<LLVM::StoreOp>(next(read(slot)), slot);
}

static void combineAtomically(ThreadBuilder &b, LLVM::AtomicBinOp kind,
                              Value buffer, Value position, Value value) {
  Value address = b.create<LLVM::GEPOp>(buffer.getType(), value.getType(),
                                        buffer, ValueRange(position));
  b.create<LLVM::AtomicRMWOp>(kind, address, value,
                              LLVM::AtomicOrdering::monotonic);
}

void ThreadBuilder::addAtomically(Value buffer, Value position, Value value) {
  combineAtomically(*this, LLVM::AtomicBinOp::fadd, buffer, position, value);
}

void ThreadBuilder::raiseAtomically(Value buffer, Value position, Value value) {
  combineAtomically(*this, LLVM::AtomicBinOp::umax, buffer, position, value);
}

Value ThreadBuilder::isBelow(Value value, int64_t limit, int64_t bound) {
  return bound <= limit
             ? nullptr
             : compare(arith::CmpIPredicate::ult, value, integer(value, limit));
}

Value ThreadBuilder::both(Value lhs, Value rhs) {
  return lhs && rhs ? apply<arith::AndIOp>(lhs, rhs) : lhs ? lhs : rhs;
}

void ThreadBuilder::when(Value condition, function_ref<void()> body) {
  InsertionGuard guard(*this);
  if (condition)
    setInsertionPointToStart(create<scf::IfOp>(condition).thenBlock());
  body();
}

void ThreadBuilder::repeat(int64_t count, function_ref<void(Value)> body,
                           int64_t unrolled) {
  if (count <= unrolled) {
    for (int64_t round : llvm::seq(count))
      body(index(round));
    return;
  }
  Value begin = index(0), end = index(count);
  auto loop = create<scf::ForOp>(begin, end, index(1));
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  body(loop.getInductionVar());
}
