//===- Import.h - From an ONNX file to the onnx dialect ---------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_IMPORT_H
#define DEMI_COMPILER_ONNX_IMPORT_H

#include "compiler/Compiler.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <string>
#include <utility>
#include <vector>

namespace demi {

/// A module that holds the model's `onnx.graph`, with local functions inlined.
/// Its weights point into `model`, which must outlive every use of them.
mlir::OwningOpRef<mlir::ModuleOp> importModel(const Model &model,
                                              mlir::MLIRContext &context);
mlir::OwningOpRef<mlir::ModuleOp> importModel(const Model::Impl &model,
                                              mlir::MLIRContext &context);

struct Origins;

/// As above, for `exportModel`: the ops also get their origins, the names of
/// their results, and the marks `onnx.exposed` and `onnx.implicit`.
mlir::OwningOpRef<mlir::ModuleOp> importModel(Origins &origins,
                                              mlir::MLIRContext &context);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_IMPORT_H
