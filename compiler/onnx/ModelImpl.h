//===- ModelImpl.h - What a Model holds -------------------------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_MODELIMPL_H
#define DEMI_COMPILER_ONNX_MODELIMPL_H

#include "compiler/Compiler.h"
#include "compiler/onnx/Structure.h"
#include "compiler/onnx/TensorStore.h"
#include "runtime/format/Text.h"

namespace demi {

struct Model::Impl {
  /// These two throw errors that do not yet name the file. The model may be
  /// changed between them, and no later.
  static std::unique_ptr<Impl> parse(const std::filesystem::path &path);
  void check();

  std::filesystem::path path;
  onnx::ModelProto proto;
  TensorStore tensors;
  Structure structure;
  std::vector<Signature> inputs, outputs;

  /// Present if `proto` is not the file's, but a training step made of it.
  struct Training {
    /// The others that were read.
    std::vector<std::filesystem::path> files;
    /// The model that trained weights are saved in, if there is one.
    std::unique_ptr<Impl> saved;
  };
  std::optional<Training> training;
};

/// Calls `read`, and puts `file` before its errors.
auto namingFile(const std::filesystem::path &file, auto read) {
  try {
    return read();
  } catch (const Error &error) {
    throw Error(escaped(file.string()) + ": " + error.what());
  }
}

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
