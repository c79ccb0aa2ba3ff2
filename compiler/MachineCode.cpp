//===- MachineCode.cpp - From kernels to x86 or PTX -----------------------===//

#include "compiler/MachineCode.h"

#include "passes/Codegen/Arithmetic.h"
#include "runtime/format/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
using namespace demi;

/// Objects compile in parallel. Their number does not depend on the threads, so
/// that a program does not either.
static constexpr size_t kernelsPerObject = 8;

/// The loops are vectorised and hoisted already, and all that is left is to
/// tidy them. `-O2` takes several times as long for the same speed.
static constexpr const char *llvmPipeline =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg)";

static LogicalResult lowerToLLVM(ModuleOp module, bool isGPU) {
  MLIRContext *context = module.getContext();
  // LLVM would call the C library once for each lane. It still does for sin,
  // cos and pow, whose polynomials are wrong for large or negative arguments.
  RewritePatternSet polynomials(context);
  populateMathPolynomialApproximationPatterns(
      polynomials, [](StringRef name) { return name == "math.log"; });
  SmallVector<Operation *> logarithms;
  module.walk([&](Operation *op) {
    if (op->getName().getStringRef() == "math.log")
      logarithms.push_back(op);
  });
  (void)applyOpPatternsGreedily(logarithms, std::move(polynomials),
                                GreedyRewriteConfig().setStrictness(
                                    GreedyRewriteStrictness::ExistingOps));

  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  vector::populateVectorBroadcastLoweringPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  if (isGPU) {
    // Among these are calls to libdevice, which must never be the choice.
    populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
    target.addLegalDialect("nvvm");
  }
  return applyFullConversion(module, target, std::move(patterns));
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const Target &target) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple(target.isGPU() ? "nvptx64-nvidia-cuda"
                                     : "x86_64-unknown-linux-gnu");
  // LLVM picks the oldest PTX that knows the GPU, which most drivers read.
  std::string processor = target.isGPU() ? target.features.front() : "x86-64";
  std::string features =
      target.isGPU() ? "" : "+" + llvm::join(target.features, ",+");
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string unused;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, processor, features, options,
                                llvm::Reloc::PIC_));
}

namespace {
/// Kernels that LLVM compiles together.
struct Unit {
  LogicalResult compile(const Target &target, bool keepsIR);

  OwningOpRef<ModuleOp> module;
  /// An object or PTX, and on request the text of the IR behind it.
  std::string output = "", ir = "";
};
} // namespace

LogicalResult Unit::compile(const Target &target, bool keepsIR) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  if (!target.isGPU() && !llvm::is_contained(target.features, "avx512bf16"))
    expandRoundingToBF16(*module);
  if (failed(lowerToLLVM(*module, target.isGPU())) ||
      !(code = translateModuleToLLVMIR(*module, context)))
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(target);
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *code) {
    if (function.isDeclaration())
      continue;
    function.setDoesNotThrow();
    if (target.isGPU())
      continue;
    function.addFnAttr("tune-cpu", "x86-64-v4");
    function.addFnAttr("prefer-vector-width",
                       std::to_string(32 * target.lanes));
  }

  // The C interface spares this file the new pass manager's headers.
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  llvm::cantFail(llvm::unwrap(LLVMRunPasses(
      llvm::wrap(code.get()), llvmPipeline,
      reinterpret_cast<LLVMTargetMachineRef>(machine.get()), options)));
  LLVMDisposePassBuilderOptions(options);
  if (keepsIR)
    llvm::raw_string_ostream(ir) << *code;

  SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  {
    // Text is flushed when the passes are destroyed.
    llvm::legacy::PassManager emitter;
    if (machine->addPassesToEmitFile(emitter, stream, nullptr,
                                     target.isGPU()
                                         ? llvm::CodeGenFileType::AssemblyFile
                                         : llvm::CodeGenFileType::ObjectFile))
      return failure();
    emitter.run(*code);
  }
  output = bytes.str();
  return success();
}

void demi::addMachineCodeDialects(DialectRegistry &registry) {
  registry.insert<cf::ControlFlowDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

static std::vector<Unit> compileUnits(Block &kernels, size_t kernelsPerUnit,
                                      const Target &target, bool keepsIR) {
  Location loc = kernels.getParentOp()->getLoc();
  MLIRContext *context = loc.getContext();
  DialectRegistry registry;
  addMachineCodeDialects(registry);
  context->appendDialectRegistry(registry);
  for (StringRef dialect : registry.getDialectNames())
    context->getOrLoadDialect(dialect);

  std::vector<Unit> units;
  for (size_t bodies = 0; !kernels.empty();) {
    // A kernel that only calls the code before it must stay with that code.
    bool isCall = !target.isGPU() &&
                  !kernels.front().getRegion(0).getOps<LLVM::CallOp>().empty();
    if (!isCall && bodies++ % kernelsPerUnit == 0)
      units.push_back({ModuleOp::create(loc)});
    Block *part = units.back().module->getBody();
    kernels.front().moveBefore(part, part->end());
  }
  std::string cause;
  ScopedDiagnosticHandler handler(
      context, [&](Diagnostic &diagnostic) { cause = diagnostic.str(); });
  if (failed(failableParallelForEach(context, units, [&](Unit &unit) {
        return unit.compile(target, keepsIR);
      })))
    throw Error("LLVM could not compile a kernel, which is a bug in demi: " +
                cause);
  return units;
}

std::vector<std::string> demi::compileToObjects(Block &kernels,
                                                const Target &target) {
  std::vector<std::string> objects;
  for (Unit &unit :
       compileUnits(kernels, kernelsPerObject, target, /*keepsIR=*/false))
    objects.push_back(std::move(unit.output));
  return objects;
}

std::string demi::compileToPTX(Block &kernels, const Target &target,
                               StageDump &dump) {
  if (kernels.empty())
    return "";
  Unit unit = std::move(
      compileUnits(kernels, /*kernelsPerUnit=*/SIZE_MAX, target, dump.isOn())
          .front());
  dump.writeText("kernels.ll", unit.ir);
  dump.writeText("kernels.ptx", unit.output);
  return std::move(unit.output);
}
