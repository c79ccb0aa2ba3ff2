//===- Export.h - From the onnx dialect to an ONNX file ---------*- C++ -*-===//
//
// The dialect holds what passes need. All else is copied from the source model,
// which an op refers to by `onnx.origin`, so a clone of a module exports too.
//
// Ops may be added. A new node needs no attribute beyond its settings, and its
// name and its results' are invented. A new `onnx.output` keeps its label.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_ONNX_EXPORT_H
#define DEMI_COMPILER_ONNX_EXPORT_H

#include "compiler/Compiler.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// Where the ops of a module came from. `importModel` fills it.
struct Origins;

/// A model for a runtime in this process.
struct ExportedModel {
  /// A large initializer of the main graph. `proto` lists it as external data,
  /// at a location that does not exist.
  struct Weight {
    std::string name;
    /// A `TensorProto.DataType`.
    int dataType = 0;
    std::vector<int64_t> shape;
    /// Aligned. They belong to the source model.
    std::span<const std::byte> bytes;
  };

  /// A serialized `ModelProto`.
  std::string proto;
  std::vector<Weight> weights;
};

ExportedModel exportModel(mlir::ModuleOp module, const Origins &origins);

/// A source with side files, or a model too large for one file, gets the side
/// file `destination` + ".data".
void exportModel(mlir::ModuleOp module, const Origins &origins,
                 const std::filesystem::path &destination);

/// Whether `exportModel` has written this model with half nodes in it.
bool isConverted(const Model &model);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_EXPORT_H
