//===- LaunchOrigins.h - What each output of a launch holds -----*- C++ -*-===//

#ifndef DEMI_COMPILER_LAUNCHORIGINS_H
#define DEMI_COMPILER_LAUNCHORIGINS_H

#include "dialects/demi/VariableTable.h"
#include "runtime/format/Program.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Follows the values of a fused function, through its kernels' bodies too.
class LaunchOrigins {
public:
  LaunchOrigins(mlir::func::FuncOp function,
                const ir::VariableTable &variables);

  /// `output` is a result of a launch.
  format::OriginT describe(mlir::Value output) const;

private:
  struct Facts {
    mlir::StringAttr node, suspect;
    bool isBackward = false, masks = false;
  };

  void visit(mlir::Operation *op);

  const ir::VariableTable &variables;
  llvm::DenseMap<mlir::Value, Facts> facts;
};

} // namespace demi

#endif // DEMI_COMPILER_LAUNCHORIGINS_H
