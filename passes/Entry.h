//===- Entry.h - Functions that the runtime can call ------------*- C++ -*-===//

#ifndef DEMI_PASSES_ENTRY_H
#define DEMI_PASSES_ENTRY_H

#include "dialects/demi/Annotations.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// "train", "run" and so on; empty for a function that is no entry.
llvm::StringRef getEntryKind(mlir::func::FuncOp function);

llvm::SmallVector<mlir::func::FuncOp>
getEntries(mlir::ModuleOp module, llvm::ArrayRef<llvm::StringRef> kinds);

mlir::func::ReturnOp getReturn(mlir::func::FuncOp function);

/// The result that users know by `name`, or null.
mlir::Value findResult(mlir::func::FuncOp function, llvm::StringRef name);

/// All at once, because the context keeps every type that a function has had.
void appendResults(mlir::func::FuncOp function, mlir::ValueRange values,
                   llvm::ArrayRef<mlir::DictionaryAttr> attributes);
void appendResult(mlir::func::FuncOp function, mlir::Value value,
                  llvm::StringRef name);

/// Erases every result but the index checks.
void eraseOutputs(mlir::func::FuncOp function);

/// Erases unused ops and nothing else: no op folds or merges with another.
void eraseDeadOps(mlir::Block &block);
inline void eraseDeadOps(mlir::func::FuncOp function) {
  eraseDeadOps(function.front());
}

} // namespace demi

#endif // DEMI_PASSES_ENTRY_H
