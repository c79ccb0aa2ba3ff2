//===- Support.h - Which ops demi can compile -------------------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_SUPPORT_H
#define DEMI_PASSES_LOWER_SUPPORT_H

#include "dialects/onnx/Ops.h"

namespace demi::lower {

class Rules;

/// Reports in one error all the live nodes that have no rule, or whose schema
/// is newer than their rule, so that one export fixes them.
mlir::LogicalResult checkSupport(onnx_ir::GraphOp graph);
mlir::LogicalResult checkSupport(onnx_ir::GraphOp graph, const Rules &rules);

/// Writes the rules and their ops' schema versions as JSON, for docs/ops.md.
void printSupportedOps(llvm::raw_ostream &stream);

/// The first few names, quoted, and how many more there are.
std::string listNames(llvm::ArrayRef<llvm::StringRef> names);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_SUPPORT_H
