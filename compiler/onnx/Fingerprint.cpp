//===- Fingerprint.cpp - What tells one model from another ----------------===//
//
// Programs and checkpoints hold fingerprints, so the recipe must not change.
//
//===----------------------------------------------------------------------===//

#include "compiler/onnx/Draft.h"
#include "compiler/onnx/ModelImpl.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace demi;
using onnx::TensorProto;

static std::string digest(llvm::StringRef bytes) {
  llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(bytes));
  return {reinterpret_cast<const char *>(&hash), sizeof hash};
}

static void clearNumbers(TensorProto &tensor) {
  tensor.clear_raw_data();
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_int32_data();
  tensor.clear_int64_data();
  tensor.clear_uint64_data();
  tensor.clear_external_data();
  tensor.clear_data_location();
}

std::string Model::fingerprint() const {
  std::string digests;
  forEachTensor(contents->proto, [&](TensorProto &tensor, const std::string &) {
    llvm::ArrayRef<char> bytes = contents->tensors.getBytes(tensor);
    digests += digest({bytes.data(), bytes.size()});
  });
  Draft outline(*this);
  outline.copy(contents->proto, outline.proto);
  forEachTensor(outline.proto, [](TensorProto &tensor, const std::string &) {
    clearNumbers(tensor);
  });
  digests += digest(outline.proto.SerializeAsString());
  return llvm::toHex(digest(digests), /*LowerCase=*/true);
}

std::map<std::string, std::span<const std::byte>> Model::weights() const {
  std::map<std::string, std::span<const std::byte>> weights;
  for (const TensorProto &tensor : contents->proto.graph().initializer()) {
    llvm::ArrayRef<char> bytes = contents->tensors.getBytes(tensor);
    weights[tensor.name()] = std::as_bytes(std::span(bytes));
  }
  return weights;
}
