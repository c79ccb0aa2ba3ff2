//===- StageDump.h - The IR after each stage, for --dump --------*- C++ -*-===//

#ifndef DEMI_COMPILER_STAGEDUMP_H
#define DEMI_COMPILER_STAGEDUMP_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

#include <filesystem>

namespace demi {

/// Writes numbered files into a folder, unless the folder's path is empty.
class StageDump {
public:
  explicit StageDump(std::filesystem::path folder = {})
      : folder(std::move(folder)) {}

  bool isOn() const { return !folder.empty(); }
  void write(llvm::StringRef stage, mlir::ModuleOp module);
  /// Writes a file of that very name.
  void writeText(llvm::StringRef name, llvm::StringRef text);
  /// Runs `passes`, and writes the module after each.
  mlir::LogicalResult run(mlir::PassManager &passes, mlir::ModuleOp module);

private:
  std::filesystem::path folder;
  unsigned count = 0;
};

} // namespace demi

#endif // DEMI_COMPILER_STAGEDUMP_H
