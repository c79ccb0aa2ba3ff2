//===- TensorStore.h - The bytes of a model's tensors -----------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_TENSORSTORE_H
#define DEMI_COMPILER_ONNX_TENSORSTORE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

namespace demi {

/// Visits the tensors of a model wherever they stand, in a fixed order. A
/// sparse one comes after its values and its indices. `name` is the tensor's
/// own, or else its node's.
void forEachTensor(
    onnx::ModelProto &model,
    llvm::function_ref<void(onnx::TensorProto &, const std::string &name)>
        dense,
    llvm::function_ref<void(onnx::SparseTensorProto &)> sparse = nullptr);

/// Checks every tensor of a model, and gives each as dense, aligned bytes. They
/// are the model's or a mapped side file's wherever that needs no copy.
class TensorStore {
public:
  /// Throws errors that do not yet name the model's file.
  void load(onnx::ModelProto &model, const std::filesystem::path &modelPath);

  /// Before `load`: gives a tensor with no data `bytes`, which have been
  /// checked against its shape and outlive this store.
  void borrow(const onnx::TensorProto &tensor, llvm::ArrayRef<char> bytes) {
    contents[&tensor] = bytes;
    borrowers.insert(&tensor);
  }
  bool isBorrowed(const onnx::TensorProto &tensor) const {
    return borrowers.contains(&tensor);
  }

  /// Empty for strings and for element types newer than demi.
  llvm::ArrayRef<char> getBytes(const onnx::TensorProto &tensor) const {
    return contents.lookup(&tensor);
  }
  llvm::ArrayRef<char> getBytes(const onnx::SparseTensorProto &tensor) const {
    return contents.lookup(&tensor);
  }
  std::vector<std::filesystem::path> getSideFiles() const;

private:
  llvm::ArrayRef<char> read(const onnx::TensorProto &tensor,
                            const std::filesystem::path &modelPath);
  llvm::ArrayRef<char> readExternal(const onnx::TensorProto &tensor,
                                    size_t size,
                                    const std::filesystem::path &modelPath);
  llvm::ArrayRef<char> readFields(const onnx::TensorProto &tensor, size_t size);
  llvm::ArrayRef<char> copyOut(llvm::ArrayRef<char> bytes);
  llvm::ArrayRef<char> densify(const onnx::SparseTensorProto &tensor);
  llvm::MutableArrayRef<char> allocateZeros(size_t size);

  llvm::DenseMap<const void *, llvm::ArrayRef<char>> contents;
  llvm::DenseSet<const onnx::TensorProto *> borrowers;
  std::map<std::filesystem::path, std::unique_ptr<llvm::MemoryBuffer>>
      sideFiles;
  std::vector<std::vector<char>> copies;
};

} // namespace demi

#endif // DEMI_COMPILER_ONNX_TENSORSTORE_H
