//===- Outline.h - A model's nodes, as people know them ---------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_OUTLINE_H
#define DEMI_COMPILER_ONNX_OUTLINE_H

#include "compiler/Compiler.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// Every node of a module imported from `model`, with its place in the graph
/// and with what calibration and the plan have left on it. `half` is the
/// precision of the nodes that have `onnx.half`.
std::vector<Report::Node>
outlineNodes(const Model &model, mlir::ModuleOp module, llvm::StringRef half);

/// The modules that the exporter recorded, by the name of the node.
llvm::StringMap<std::string> findRecordedModules(const Model &model);

/// A call of a local function. The nodes that take its place in an imported
/// module have names that start with its name and a slash.
struct FunctionCall {
  std::string name, domain, op;
};
std::vector<FunctionCall> listFunctionCalls(const Model &model);

/// The op types that ONNX defines, at any version, in order.
std::vector<std::string> listStandardOps();

} // namespace demi

#endif // DEMI_COMPILER_ONNX_OUTLINE_H
