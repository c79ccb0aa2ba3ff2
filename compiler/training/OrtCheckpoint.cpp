//===- OrtCheckpoint.cpp - ONNX Runtime's checkpoint files ----------------===//

#include "compiler/training/OrtCheckpoint.h"

#include "compiler/training/OrtCheckpoint_generated.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/Support/MemoryBuffer.h"

#include <cmath>

using namespace demi;
namespace fs = std::filesystem;

static constexpr int newestVersion = 2;

static Error damaged(const std::string &cause) {
  return Error("the checkpoint is truncated or corrupt: " + cause +
               "\nnote: copy or generate it again");
}

static const ort::Checkpoint &verify(llvm::StringRef bytes) {
  if (bytes.substr(4, 4) != ort::CheckpointIdentifier())
    throw Error("this is not a checkpoint of ONNX Runtime");
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    throw damaged("it is past the format's limit of 2 GiB");
  flatbuffers::Verifier verifier(bytes.bytes_begin(), bytes.size());
  if (!ort::VerifyCheckpointBuffer(verifier))
    throw damaged("its tables are malformed");
  const ort::Checkpoint &root = *ort::GetCheckpoint(bytes.data());
  if (root.version() > newestVersion)
    throw Error("the checkpoint has the version " +
                std::to_string(root.version()) + ", and demi reads " +
                std::to_string(newestVersion));
  if (!root.weights())
    throw damaged("it has no weights");
  if (root.weights()->is_nominal())
    throw Error("this is a nominal checkpoint, which has no values for its "
                "weights\nnote: use the full one that was generated with it");
  if (root.weights()->has_side_file())
    throw Error("the checkpoint keeps its weights in a side file, which is not "
                "supported\nnote: train the forward model that it was made of");
  return root;
}

namespace {
class TensorReader {
public:
  explicit TensorReader(size_t fileBytes) : budget(fileBytes) {}

  std::string copy(const flatbuffers::String *text) {
    if (!text)
      throw damaged("a name is missing");
    spend(text->size());
    return text->str();
  }

  void read(const flatbuffers::Vector<flatbuffers::Offset<ort::Tensor>> *from,
            OrtCheckpoint::Tensors &to) {
    if (!from)
      return;
    for (const ort::Tensor *stored : *from) {
      auto [entry, isNew] = to.try_emplace(copy(stored->name()));
      auto &[name, tensor] = *entry;
      if (!isNew)
        throw damaged("it has two tensors named " + quoted(name));
      tensor.set_name(name);
      tensor.set_data_type(stored->type());
      if (const auto *shape = stored->shape()) {
        // The verifier aligns a vector's length, and not its elements.
        tensor.mutable_dims()->resize(spend(shape->size()), 0);
        std::copy_n(
            shape->Data(), shape->size() * sizeof(int64_t),
            reinterpret_cast<uint8_t *>(tensor.mutable_dims()->mutable_data()));
      }
      if (const auto *bytes = stored->bytes())
        tensor.set_raw_data(bytes->data(), spend(bytes->size()));
    }
  }

private:
  /// Tables may share their contents, which copying would multiply.
  int spend(size_t size) {
    if (size > budget)
      throw damaged("its tensors overlap");
    budget -= size;
    return static_cast<int>(size);
  }

  size_t budget;
};
} // namespace

OrtCheckpoint OrtCheckpoint::read(const fs::path &path) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error))
    throw Error("this is not a plain file\nnote: demi reads the checkpoints of "
                "ONNX Runtime 1.16 and later, which are single files");
  auto file = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    throw Error("the file cannot be read: " + file.getError().message());
  const ort::Checkpoint &root = verify((*file)->getBuffer());

  OrtCheckpoint checkpoint;
  TensorReader reader((*file)->getBufferSize());
  reader.read(root.weights()->trainable(), checkpoint.weights);
  reader.read(root.weights()->frozen(), checkpoint.weights);
  if (!root.groups() || root.groups()->empty())
    return checkpoint;
  if (root.groups()->size() > 1)
    throw Error("the checkpoint has several groups of optimizer state, and "
                "only one is supported");
  const ort::OptimizerGroup &group = *root.groups()->Get(0);
  checkpoint.updates = group.updates();
  checkpoint.rate = group.rate();
  if (checkpoint.updates < 0 || !std::isfinite(checkpoint.rate))
    throw damaged("its optimizer has an impossible step or rate");
  if (group.moments())
    for (const ort::Moments *moments : *group.moments())
      reader.read(moments->tensors(),
                  checkpoint.moments[reader.copy(moments->weight())]);
  return checkpoint;
}
