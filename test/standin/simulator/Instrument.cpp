//===- Instrument.cpp - From a GPU kernel's IR to the host's --------------===//

#include "test/standin/simulator/Instrument.h"

#include "test/standin/StandIn.h"
#include "test/standin/simulator/Grid.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/ConstantRange.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/NVPTXAddrSpace.h"

using namespace llvm;
using namespace demi::standin;

[[noreturn]] static void refuse(const Value &value) {
  std::string text;
  raw_string_ostream(text) << value;
  throw Violation("the simulator does not know '" +
                      StringRef(text).trim().str() + "'",
                  CUDA_ERROR_INVALID_PTX);
}

/// Whether NVPTX compiles the intrinsic inline, to what the host computes too.
static bool isPortable(Intrinsic::ID id) {
  static constexpr StringLiteral portable =
      "ceil copysign fabs floor fma fmuladd fptosi.sat fptoui.sat is.fpclass "
      "maximum maxnum minimum minnum nearbyint rint round roundeven sqrt trunc "
      "abs bitreverse bswap ctlz ctpop cttz fshl fshr scmp smax smin uadd.sat "
      "ucmp umax umin usub.sat "
      "experimental.noalias.scope.decl lifetime.end lifetime.start";
  StringRef name = Intrinsic::getBaseName(id);
  return name.consume_front("llvm.") &&
         (name.starts_with("vector.reduce.") ||
          is_contained(split(portable, ' '), name));
}

namespace {

class Rewriter {
public:
  explicit Rewriter(Module &module)
      : builder(module.getContext()), layout(module.getDataLayout()) {}

  void rewrite(Instruction &instruction);

private:
  template <typename Hook>
  Value *call(Hook *hook, Type *result, ArrayRef<Value *> arguments = {}) {
    SmallVector<Type *> types;
    for (Value *argument : arguments)
      types.push_back(argument->getType());
    return builder.CreateCall(FunctionType::get(result, types, false),
                              hostAddress(hook), arguments);
  }
  template <typename T>
  Value *hostAddress(T *pointer) {
    return builder.CreateIntToPtr(
        builder.getInt64(reinterpret_cast<uintptr_t>(pointer)),
        builder.getPtrTy());
  }
  Value *asInteger(Value *pointer) {
    return builder.CreatePtrToInt(pointer, builder.getInt64Ty());
  }
  Value *expect(Value *holds, const char *otherwise) {
    return call(hooks::expect, builder.getVoidTy(),
                {builder.CreateZExt(holds, builder.getInt32Ty()),
                 hostAddress(otherwise)});
  }

  template <typename Access>
  void checkAccess(Access &access, Type *type, hooks::Access kind);
  Value *readRegister(CallInst &read, uint32_t (*hook)());
  Value *replacementOf(CallInst &intrinsic);

  IRBuilder<> builder;
  const DataLayout &layout;
  uint32_t sites = 0;
};

} // namespace

/// The size of a constant table or a local array, which stay host memory.
static std::optional<uint64_t> sizeOfPrivate(const Value *object,
                                             const DataLayout &layout) {
  if (auto *table = dyn_cast<GlobalVariable>(object);
      table && table->isConstant() && table->hasInitializer())
    return layout.getTypeAllocSize(table->getValueType());
  if (auto *local = dyn_cast<AllocaInst>(object))
    if (std::optional<TypeSize> size = local->getAllocationSize(layout))
      return size->getFixedValue();
  return std::nullopt;
}

template <typename Access>
void Rewriter::checkAccess(Access &access, Type *type, hooks::Access kind) {
  Value *pointer = access.getPointerOperand();
  Value *object = getUnderlyingObject(pointer, /*MaxLookup=*/0);
  uint64_t bytes = layout.getTypeStoreSize(type);
  if (std::optional<uint64_t> size = sizeOfPrivate(object, layout)) {
    Value *offset = builder.CreateSub(asInteger(pointer), asInteger(object));
    expect(builder.CreateICmpULT(
               offset, builder.getInt64(*size < bytes ? 0 : *size - bytes + 1)),
           "reaches outside a constant table or a local array");
    return;
  }
  access.setOperand(Access::getPointerOperandIndex(),
                    call(hooks::access, builder.getPtrTy(),
                         {asInteger(pointer), builder.getInt64(bytes),
                          builder.getInt64(access.getAlign().value()),
                          builder.getInt64(kind)}));
  // The hook has judged the alignment, which the host's copy need not have.
  if (kind != hooks::Atomic)
    access.setAlignment(Align(1));
}

Value *Rewriter::readRegister(CallInst &read, uint32_t (*hook)()) {
  Value *value = call(hook, read.getType());
  // The optimizer has relied on the range, so the launch must keep to it.
  if (std::optional<ConstantRange> range = read.getRange())
    expect(builder.CreateICmpULT(
               builder.CreateSub(value, builder.getInt(range->getLower())),
               builder.getInt(range->getUpper() - range->getLower())),
           "is outside the grid that the kernel was compiled for");
  return value;
}

Value *Rewriter::replacementOf(CallInst &intrinsic) {
  auto operand = [&](unsigned i) { return intrinsic.getArgOperand(i); };
  Type *type = intrinsic.getType(), *i32 = builder.getInt32Ty();
  switch (intrinsic.getIntrinsicID()) {
  case Intrinsic::nvvm_read_ptx_sreg_tid_x:
    return readRegister(intrinsic, hooks::threadIndex);
  case Intrinsic::nvvm_read_ptx_sreg_ctaid_x:
    return readRegister(intrinsic, hooks::blockIndex);
  case Intrinsic::nvvm_read_ptx_sreg_ntid_x:
    return readRegister(intrinsic, hooks::blockSize);
  case Intrinsic::nvvm_read_ptx_sreg_nctaid_x:
    return readRegister(intrinsic, hooks::gridSize);
  case Intrinsic::nvvm_barrier_cta_sync_aligned_all:
    return call(hooks::barrier, type, {builder.getInt32(++sites), operand(0)});
  case Intrinsic::nvvm_shfl_sync_bfly_i32:
  case Intrinsic::nvvm_shfl_sync_bfly_f32:
    return builder.CreateBitCast(
        call(hooks::shuffleButterfly, i32,
             {builder.getInt32(++sites), operand(0),
              builder.CreateBitCast(operand(1), i32), operand(2), operand(3)}),
        type);
  case Intrinsic::nvvm_ex2_approx_ftz_f:
    return call(hooks::approximateExp2, type, operand(0));
  case Intrinsic::nvvm_rcp_approx_ftz_f:
    return call(hooks::approximateReciprocal, type, operand(0));
  case Intrinsic::assume:
    return expect(operand(0), "breaks an assumption of the kernel");
  default:
    refuse(intrinsic);
  }
}

void Rewriter::rewrite(Instruction &instruction) {
  builder.SetInsertPoint(&instruction);
  if (auto *load = dyn_cast<LoadInst>(&instruction); load && !load->isAtomic())
    return checkAccess(*load, load->getType(), hooks::Load);
  if (auto *store = dyn_cast<StoreInst>(&instruction);
      store && !store->isAtomic())
    return checkAccess(*store, store->getValueOperand()->getType(),
                       hooks::Store);
  if (auto *atomic = dyn_cast<AtomicRMWInst>(&instruction);
      atomic && is_contained({AtomicRMWInst::FAdd, AtomicRMWInst::UMax},
                             atomic->getOperation())) {
    atomic->setSyncScopeID(SyncScope::System);
    return checkAccess(*atomic, atomic->getType(), hooks::Atomic);
  }
  if (auto *caller = dyn_cast<CallInst>(&instruction)) {
    Function *callee = caller->getCalledFunction();
    if (callee && !callee->isDeclaration()) {
      caller->setCallingConv(CallingConv::C);
    } else if (!isPortable(caller->getIntrinsicID())) {
      caller->replaceAllUsesWith(replacementOf(*caller));
      caller->eraseFromParent();
    }
    return;
  }
  if (isa<UnreachableInst>(instruction))
    expect(builder.getFalse(), "reaches code that is marked unreachable");
  // NVPTX expands a remainder to a formula that is not exact.
  if (instruction.mayReadOrWriteMemory() ||
      instruction.getOpcode() == Instruction::FRem)
    refuse(instruction);
}

/// Whether a store may go through the argument, or a call may take it.
static bool mayBeWritten(const Argument &argument) {
  SmallPtrSet<const Value *, 16> seen;
  SmallVector<const Value *> pointers = {&argument};
  while (!pointers.empty())
    for (const User *user : pointers.pop_back_val()->users()) {
      if (isa<GetElementPtrInst, AddrSpaceCastInst, PHINode, SelectInst,
              FreezeInst>(user)) {
        if (seen.insert(user).second)
          pointers.push_back(user);
      } else if (!isa<LoadInst, ICmpInst>(user)) {
        return true;
      }
    }
  return false;
}

static Kernel describeKernel(const Function &function) {
  Kernel kernel;
  kernel.name = function.getName();
  auto readThreads = [&](StringRef attribute, unsigned &threads) {
    StringRef text = function.getFnAttribute(attribute).getValueAsString();
    while (text.consume_back(",1"))
      ;
    require(text.empty() || !text.getAsInteger(10, threads),
            "{} is not one-dimensional", attribute.str());
  };
  readThreads("nvvm.reqntid", kernel.requiredThreads);
  readThreads("nvvm.maxntid", kernel.maxThreads);
  kernel.flushesSubnormals =
      function.getDenormalMode(APFloat::IEEEsingle()).Output ==
      DenormalMode::PreserveSign;
  for (const Argument &argument : function.args()) {
    if (!argument.getType()->isPointerTy())
      refuse(argument);
    kernel.parameters.push_back(
        {argument.getDereferenceableBytes(),
         argument.getParamAlign().valueOrOne().value(),
         argument.hasNoAliasAttr(),
         !argument.onlyReadsMemory() && mayBeWritten(argument)});
  }
  return kernel;
}

static void eraseUnused(Module &module, const Function &kept) {
  for (bool changed = true; changed;) {
    SmallVector<GlobalValue *> unused;
    for (GlobalValue &global : module.global_values()) {
      global.removeDeadConstantUsers();
      if (&global != &kept && global.use_empty())
        unused.push_back(&global);
    }
    for (GlobalValue *global : unused)
      global->eraseFromParent();
    changed = !unused.empty();
  }
}

Kernel demi::standin::instrument(Function &function) {
  Module &module = *function.getParent();
  LLVMContext &context = module.getContext();
  eraseUnused(module, function);
  Kernel kernel = describeKernel(function);

  size_t regions = 0;
  auto makeRegion = [&](Value &pointer) {
    pointer.replaceAllUsesWith(ConstantExpr::getIntToPtr(
        ConstantInt::get(Type::getInt64Ty(context), addressOfRegion(regions++)),
        pointer.getType()));
  };
  for (Argument &argument : function.args())
    makeRegion(argument);
  for (GlobalVariable &global : module.globals()) {
    const DataLayout &layout = module.getDataLayout();
    if (global.isDeclaration())
      refuse(global);
    if (global.getAddressSpace() == NVPTXAS::ADDRESS_SPACE_SHARED) {
      kernel.sharedArrays.push_back(
          {global.getName().str(),
           layout.getTypeAllocSize(global.getValueType()),
           global.getPointerAlignment(layout).value()});
      makeRegion(global);
    } else if (!global.isConstant()) {
      refuse(global);
    }
  }

  Function *entry =
      Function::Create(FunctionType::get(Type::getVoidTy(context), false),
                       GlobalValue::ExternalLinkage, "", module);
  entry->takeName(&function);
  entry->splice(entry->begin(), &function);
  function.eraseFromParent();

  SmallVector<Instruction *> instructions;
  for (Function &body : module) {
    if (body.isDeclaration())
      continue;
    body.setAttributes(body.getAttributes().removeFnAttributes(context));
    body.setCallingConv(CallingConv::C);
    body.setDoesNotThrow();
    append_range(instructions, make_pointer_range(llvm::instructions(body)));
  }
  Rewriter rewriter(module);
  for (Instruction *instruction : instructions)
    rewriter.rewrite(*instruction);

  eraseUnused(module, *entry);
  // The module's other kernels may bring copies of the same helpers and tables.
  for (GlobalValue &global : module.global_values())
    if (&global != entry && !global.isDeclaration())
      global.setLinkage(GlobalValue::InternalLinkage);
  return kernel;
}
