//===- KernelModule.cpp - The kernels of one file of LLVM IR --------------===//
//
// ORC is used through its C interface, whose headers cost nothing to compile.
//
//===----------------------------------------------------------------------===//

#include "test/standin/simulator/KernelModule.h"

#include "test/standin/StandIn.h"
#include "test/standin/simulator/Instrument.h"

#include "llvm-c/LLJIT.h"
#include "llvm-c/TargetMachine.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <map>

using namespace llvm;
using namespace demi::standin;

static constexpr const char *hostTriple = "x86_64-unknown-linux-gnu";

static void check(LLVMErrorRef error) {
  if (error)
    throw Violation("the JIT failed: " + toString(unwrap(error)),
                    CUDA_ERROR_UNKNOWN);
}

static void verify(const Module &module) {
  std::string faults;
  raw_string_ostream stream(faults);
  if (verifyModule(module, &stream))
    throw Violation("the IR is invalid: " + faults, CUDA_ERROR_INVALID_PTX);
}

static LLVMTargetMachineRef hostMachine() {
  static LLVMTargetMachineRef machine = [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    // Test kernels are small and run a few times, so optimizing would not pay.
    // Newer processors convert to BF16 without its subnormals, unlike a GPU.
    return LLVMCreateTargetMachine(LLVMGetTargetFromName("x86-64"), hostTriple,
                                   "x86-64-v3", "", LLVMCodeGenLevelNone,
                                   LLVMRelocPIC, LLVMCodeModelSmall);
  }();
  return machine;
}

struct KernelModule::Impl {
  ~Impl() {
    if (jit)
      LLVMConsumeError(LLVMOrcDisposeLLJIT(jit));
  }

  struct Part {
    Kernel kernel;
    /// Until it is compiled.
    std::unique_ptr<Module> code;
  };

  LLVMContext context;
  std::unique_ptr<Module> source;
  std::map<std::string, Part> parts;
  LLVMOrcLLJITRef jit = nullptr;
};

KernelModule::KernelModule(const std::string &text)
    : impl(std::make_unique<Impl>()) {
  SMDiagnostic error;
  impl->source = parseAssemblyString(text, error, impl->context);
  if (!impl->source)
    throw Violation(describe("line {} of the IR: {}", error.getLineNo(),
                             error.getMessage().str()),
                    CUDA_ERROR_INVALID_PTX);
  verify(*impl->source);
}

KernelModule::~KernelModule() = default;

static bool isKernel(const GlobalValue *global) {
  auto *function = dyn_cast_if_present<Function>(global);
  return function && function->getCallingConv() == CallingConv::PTX_Kernel;
}

const Kernel *KernelModule::find(const std::string &name) {
  if (auto known = impl->parts.find(name); known != impl->parts.end())
    return &known->second.kernel;
  const Function *wanted = impl->source->getFunction(name);
  if (!isKernel(wanted))
    return nullptr;
  ValueToValueMapTy copies;
  std::unique_ptr<Module> code =
      CloneModule(*impl->source, copies, [&](const GlobalValue *global) {
        return global == wanted || !isKernel(global);
      });
  Kernel kernel = instrument(*code->getFunction(name));
  return &(impl->parts[name] = {std::move(kernel), std::move(code)}).kernel;
}

void KernelModule::compile(const Kernel &kernel) {
  if (kernel.entry)
    return;
  Impl::Part &part = impl->parts.at(kernel.name);
  LLVMTargetMachineRef machine = hostMachine();
  if (!impl->jit)
    check(LLVMOrcCreateLLJIT(&impl->jit, nullptr));
  part.code->setTargetTriple(Triple(hostTriple));
  part.code->setDataLayout(LLVMOrcLLJITGetDataLayoutStr(impl->jit));
  verify(*part.code);

  char *failure = nullptr;
  LLVMMemoryBufferRef object = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, wrap(part.code.get()),
                                          LLVMObjectFile, &failure, &object))
    throw Violation(failure, CUDA_ERROR_UNKNOWN);
  check(LLVMOrcLLJITAddObjectFile(
      impl->jit, LLVMOrcLLJITGetMainJITDylib(impl->jit), object));
  LLVMOrcExecutorAddress address = 0;
  check(LLVMOrcLLJITLookup(impl->jit, &address, kernel.name.c_str()));
  part.kernel.entry = reinterpret_cast<void (*)()>(address);
  part.code.reset();
}
