//===- ModelImpl.h - What a Model holds -------------------------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_MODELIMPL_H
#define DEMI_COMPILER_ONNX_MODELIMPL_H

#include "compiler/Compiler.h"
#include "compiler/onnx/Structure.h"
#include "compiler/onnx/TensorStore.h"

namespace demi {

struct Model::Impl {
  std::filesystem::path path;
  onnx::ModelProto proto;
  TensorStore tensors;
  Structure structure;
  std::vector<Signature> inputs, outputs;
};

/// Before this IR version, a graph lists every weight as an input. From it on,
/// one that is listed can be replaced by the caller.
inline constexpr int64_t firstOverridableIR = 4;

/// The inputs of a graph that are not weights too.
std::vector<const onnx::ValueInfoProto *>
getTrueInputs(const onnx::GraphProto &graph);

/// "sequence", "map" and so on for a type that is not a tensor's.
llvm::StringRef getKindName(const onnx::TypeProto &type);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_MODELIMPL_H
