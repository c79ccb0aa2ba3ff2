//===- MachineCode.cpp - From vector loops to x86 -------------------------===//

#include "compiler/MachineCode.h"

#include "runtime/format/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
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

static LogicalResult lowerToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  // LLVM would call the C library once for each lane. It still does for sin,
  // cos and pow, whose polynomials are wrong for large or negative arguments.
  RewritePatternSet polynomials(context);
  populateMathPolynomialApproximationPatterns(polynomials, [](StringRef name) {
    return llvm::is_contained({"math.exp", "math.log", "math.tanh", "math.erf"},
                              name);
  });
  SmallVector<Operation *> functions;
  module.walk([&](Operation *op) {
    if (op->getName().getDialectNamespace() == "math")
      functions.push_back(op);
  });
  (void)applyOpPatternsGreedily(functions, std::move(polynomials),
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
  return applyFullConversion(module, target, std::move(patterns));
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const Target &target) {
  static const llvm::Triple triple("x86_64-unknown-linux-gnu");
  static const llvm::Target *x86 = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    std::string unused;
    return llvm::TargetRegistry::lookupTarget(triple, unused);
  }();
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(x86->createTargetMachine(
      triple, "x86-64", "+" + llvm::join(target.features, ",+"), options,
      llvm::Reloc::PIC_));
}

static LogicalResult compileObject(ModuleOp module, const Target &target,
                                   std::string &object) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  if (failed(lowerToLLVM(module)) ||
      !(code = translateModuleToLLVMIR(module, context)))
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(target);
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *code) {
    if (function.isDeclaration())
      continue;
    function.setDoesNotThrow();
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

  SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager emitter;
  if (machine->addPassesToEmitFile(emitter, stream, nullptr,
                                   llvm::CodeGenFileType::ObjectFile))
    return failure();
  emitter.run(*code);
  object = bytes.str();
  return success();
}

std::vector<std::string> demi::compileKernels(ModuleOp kernels,
                                              const Target &target) {
  MLIRContext *context = kernels.getContext();
  context->loadDialect<cf::ControlFlowDialect>();
  registerBuiltinDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);

  std::vector<OwningOpRef<ModuleOp>> parts;
  for (size_t moved = 0; !kernels.getBody()->empty(); ++moved) {
    if (moved % kernelsPerObject == 0)
      parts.emplace_back(ModuleOp::create(kernels.getLoc()));
    Block *part = parts.back()->getBody();
    kernels.getBody()->front().moveBefore(part, part->end());
  }
  std::string cause;
  ScopedDiagnosticHandler handler(
      context, [&](Diagnostic &diagnostic) { cause = diagnostic.str(); });
  std::vector<std::string> objects(parts.size());
  if (failed(failableParallelForEachN(context, 0, parts.size(), [&](size_t i) {
        return compileObject(*parts[i], target, objects[i]);
      })))
    throw Error("LLVM could not compile a kernel, which is a bug in demi: " +
                cause);
  return objects;
}
