//===- VariableTable.h - The variables of a module --------------*- C++ -*-===//

#ifndef DEMI_DIALECTS_DEMI_VARIABLETABLE_H
#define DEMI_DIALECTS_DEMI_VARIABLETABLE_H

#include "dialects/demi/Ops.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi::ir {

/// Finds variables, and adds those that a pass needs. A variable that one
/// function asked for is shared with every other that asks.
class VariableTable {
public:
  explicit VariableTable(mlir::ModuleOp module);

  VariableOp lookup(mlir::FlatSymbolRefAttr symbol) const {
    return symbols.lookup<VariableOp>(symbol.getAttr());
  }
  /// The variable that `value` is a read of, or null.
  VariableOp getSource(mlir::Value value) const;

  /// A scalar of `runtime/format/Controls.h`, which is FP32 or else a counter.
  /// `initial` applies only if it is new.
  VariableOp getControl(llvm::StringRef label, float initial);
  VariableOp getCounter(llvm::StringRef label);
  /// An FP32 scalar that starts as zero.
  VariableOp getAccumulator(llvm::StringRef label);
  /// A tensor that goes with `weight` and has its shape. It starts as zeros.
  VariableOp getCompanion(VariableOp weight, Role role, llvm::StringRef suffix,
                          mlir::Type elementType);
  VariableOp getConstant(mlir::ElementsAttr value);

private:
  VariableOp getOrCreate(Role role, const llvm::Twine &label,
                         const llvm::Twine &symbol, mlir::RankedTensorType type,
                         mlir::ElementsAttr initial);

  mlir::ModuleOp module;
  mlir::SymbolTable symbols;
  VariableOp last;
  llvm::DenseMap<std::pair<Role, mlir::StringAttr>, VariableOp> byLabel;
  llvm::DenseMap<mlir::Attribute, VariableOp> constants;
};

} // namespace demi::ir

#endif // DEMI_DIALECTS_DEMI_VARIABLETABLE_H
