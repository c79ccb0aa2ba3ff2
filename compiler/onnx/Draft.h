//===- Draft.h - A model on its way to a file -------------------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_DRAFT_H
#define DEMI_COMPILER_ONNX_DRAFT_H

#include "compiler/onnx/Export.h"

#include "llvm/ADT/DenseMap.h"

#include <onnx/onnx_pb.h>

namespace demi {

class OutputFile;

/// A model that is put together from parts of another. Its tensors only point
/// at their bytes until it is written.
class Draft {
public:
  explicit Draft(const Model &source) : Draft(source, source.impl()) {}
  /// For the parts of a model that was read along with `source`.
  Draft(const Model &source, const Model::Impl &parts)
      : source(source), parts(parts) {}

  /// Copies a message of the source model into an empty one of the draft, with
  /// fields that demi does not know, and without those numbered in `except`.
  void copy(const google::protobuf::Message &from,
            google::protobuf::Message &to, llvm::ArrayRef<int> except = {});

  /// `bytes` must outlive the draft.
  void setBytes(onnx::TensorProto &tensor, llvm::ArrayRef<char> bytes);
  /// Empty for a tensor that has its values in a typed field.
  llvm::ArrayRef<char> getBytes(const onnx::TensorProto &tensor) const {
    return contents.lookup(&tensor).bytes;
  }
  /// Makes an FP32 tensor FP16 or BF16, rounded to the nearest even value.
  void narrow(onnx::TensorProto &tensor, int dataType);
  /// Must come before a tensor is deleted.
  void forget(const onnx::TensorProto &tensor) { contents.erase(&tensor); }

  enum class SideFile { OnlyIfTooLarge, AsInSource };
  /// These two use the draft up.
  void write(const std::filesystem::path &destination, SideFile sideFile);
  ExportedModel serialize();

  onnx::ModelProto proto;

private:
  struct Contents {
    llvm::ArrayRef<char> bytes;
    /// Whether `bytes` are FP32, and the tensor is half.
    bool needsRounding = false;
    bool wasExternal = false;

    uint64_t size() const { return bytes.size() / (needsRounding ? 2 : 1); }
  };
  using Entry = std::pair<onnx::TensorProto *, Contents>;

  /// Empties `contents`, in the order of the file.
  std::vector<Entry> takeContents();
  static void embed(onnx::TensorProto &tensor, const Contents &data);
  static void stream(OutputFile &file, const Contents &data, int dataType);
  std::string toBytes(const std::filesystem::path &name) const;
  const std::filesystem::path &
  checkNotSource(const std::filesystem::path &output) const;

  const Model &source;
  const Model::Impl &parts;
  llvm::DenseMap<const onnx::TensorProto *, Contents> contents;
};

} // namespace demi

#endif // DEMI_COMPILER_ONNX_DRAFT_H
