//===- MemoryLimit.h - Meeting --memory-limit -------------------*- C++ -*-===//

#ifndef DEMI_COMPILER_MEMORYLIMIT_H
#define DEMI_COMPILER_MEMORYLIMIT_H

#include "compiler/Compiler.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace demi {

/// For a module whose memory is planned. Only its scratch can give way.
class MemoryLimit {
public:
  MemoryLimit(const CompileOptions &options, uint64_t stateBytes)
      : options(options), stateBytes(stateBytes) {}

  /// They come as near to the limit as they can, and plan memory again.
  void addPasses(mlir::OpPassManager &passes) const;
  /// After those passes: says what is needed, if that is still too much.
  mlir::LogicalResult check(mlir::ModuleOp module) const;

private:
  const CompileOptions &options;
  uint64_t stateBytes;
};

Report::Recomputation surveyRecomputation(mlir::func::FuncOp entry);

} // namespace demi

#endif // DEMI_COMPILER_MEMORYLIMIT_H
