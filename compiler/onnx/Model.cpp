//===- Model.cpp - Reading an ONNX file -----------------------------------===//

#include "compiler/onnx/ModelImpl.h"
#include "dialects/onnx/Ops.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/LEB128.h"

#include <google/protobuf/io/coded_stream.h>

using namespace demi;
using llvm::StringRef;
namespace fs = std::filesystem;

/// Whether the file ends inside one of its outermost fields.
static bool isCutShort(StringRef bytes) {
  auto takeNumber = [&]() -> std::optional<uint64_t> {
    unsigned length = 0;
    const char *error = nullptr;
    uint64_t number = llvm::decodeULEB128(bytes.bytes_begin(), &length,
                                          bytes.bytes_end(), &error);
    bytes = bytes.substr(length);
    return error ? std::nullopt : std::optional(number);
  };
  // A model starts with its IR version, and has only numbers and strings.
  constexpr uint64_t numberField = 0, stringField = 2;
  if (!bytes.starts_with("\x08"))
    return false;
  while (!bytes.empty()) {
    std::optional<uint64_t> tag = takeNumber(), number = takeNumber();
    if (!tag || !number)
      return bytes.empty();
    if (*tag % 8 == numberField)
      continue;
    if (*tag % 8 != stringField)
      return false;
    if (*number > bytes.size())
      return true;
    bytes = bytes.substr(*number);
  }
  return false;
}

/// Names a format that users mistake for ONNX, and the way out.
static const char *recognizeOtherFormat(StringRef bytes) {
  StringRef text = bytes.take_front(1024);
  text.consume_front("\xEF\xBB\xBF");
  text = text.ltrim();
  if (text.starts_with("version https://git-lfs"))
    return "a Git LFS pointer, not an ONNX model\nnote: 'git lfs pull' fetches "
           "the file itself";
  if (text.starts_with_insensitive("<!doctype") ||
      text.starts_with_insensitive("<html") ||
      text.starts_with_insensitive("<head") || text.starts_with("<!--"))
    return "an HTML page, not an ONNX model\nnote: download the file again, "
           "from its raw link";
  if (bytes.starts_with("PK\x03\x04") && text.contains(".npy"))
    return "a NumPy .npz archive, not an ONNX model\nnote: data goes after "
           "--data";
  if (bytes.starts_with("PK\x03\x04") ||
      (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 &&
       bytes[1] <= 5))
    return "a PyTorch checkpoint (a zip archive or a pickle), not an ONNX "
           "model\n"
           "note: load it in PyTorch, and export the module with "
           "torch.onnx.export";
  if (bytes.substr(5).starts_with(StringRef("\0\0\0{", 4)))
    return "a safetensors file, which has weights but no graph, not an ONNX "
           "model\n"
           "note: load it into its module, and export that with "
           "torch.onnx.export";
  if (bytes.starts_with("\x1F\x8B"))
    return "a gzip archive, not an ONNX model\nnote: unpack it first";
  return nullptr;
}

static void parse(const fs::path &path, onnx::ModelProto &model) {
  std::error_code error;
  fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found)
    throw Error("the file is missing (No such file or directory)");
  if (!error && !fs::is_regular_file(status))
    throw Error(fs::is_directory(status) ? "this is a folder, not an ONNX file"
                                         : "this is not a plain file");
  auto file = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    throw Error("the file cannot be read: " + file.getError().message());
  StringRef bytes = (*file)->getBuffer();
  if (bytes.empty())
    throw Error("the file is empty");
  if (const char *format = recognizeOtherFormat(bytes))
    throw Error(std::string("this is ") + format);
  if (bytes.size() > INT_MAX)
    throw Error("the file is past Protobuf's limit of 2 GiB\nnote: save the "
                "model with external data");

  google::protobuf::io::CodedInputStream stream(bytes.bytes_begin(),
                                                static_cast<int>(bytes.size()));
  // A subgraph is three messages deep. The margin lets `Structure` name the
  // limit for most graphs that pass it.
  stream.SetRecursionLimit(16 * maxNesting);
  bool parsed =
      model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
  if (!parsed && isCutShort(bytes))
    throw Error("the file is truncated or corrupt: it ends inside the "
                "model\nnote: copy or export it again");
  if (!parsed)
    throw Error(llvm::formatv("the file is corrupt or not an ONNX model, or "
                              "its graphs nest past the limit of {0}",
                              maxNesting)
                    .str());
  if (!model.has_graph())
    throw Error(
        "the file has no graph: it is truncated, corrupt or not an ONNX model");
  if (model.graph().output().empty())
    throw Error("the graph has no outputs");
  if (model.opset_import().empty())
    throw Error("the model imports no opset, so its nodes have no "
                "meaning\nnote: the file may be truncated");
}

std::vector<const onnx::ValueInfoProto *>
demi::getTrueInputs(const onnx::GraphProto &graph) {
  llvm::StringSet<> weights;
  for (const auto &tensor : graph.initializer())
    weights.insert(tensor.name());
  for (const auto &tensor : graph.sparse_initializer())
    weights.insert(tensor.values().name());
  std::vector<const onnx::ValueInfoProto *> inputs;
  for (const auto &input : graph.input())
    if (!weights.contains(input.name()))
      inputs.push_back(&input);
  return inputs;
}

StringRef demi::getKindName(const onnx::TypeProto &type) {
  return type.has_sequence_type()        ? "sequence"
         : type.has_map_type()           ? "map"
         : type.has_optional_type()      ? "optional"
         : type.has_sparse_tensor_type() ? "sparse tensor"
                                         : "undefined";
}

static Signature getSignature(const onnx::ValueInfoProto &value) {
  if (!value.type().has_tensor_type())
    return {value.name(), getKindName(value.type()).str(), std::nullopt};
  const auto &tensor = value.type().tensor_type();
  Signature signature{value.name(),
                      onnx_ir::getTypeName(tensor.elem_type()).str(),
                      std::nullopt};
  if (!tensor.has_shape())
    return signature;
  signature.shape.emplace();
  for (const auto &dim : tensor.shape().dim()) {
    // Some converters write -1 for a size that is not known.
    bool isFixed = dim.has_dim_value() && dim.dim_value() >= 0;
    signature.shape->push_back(
        {isFixed ? std::optional(dim.dim_value()) : std::nullopt,
         dim.dim_param()});
  }
  return signature;
}

std::unique_ptr<Model::Impl> Model::Impl::parse(const fs::path &path) {
  auto model = std::make_unique<Impl>();
  model->path = path;
  ::parse(path, model->proto);
  return model;
}

void Model::Impl::check() {
  structure.check(proto);
  tensors.load(proto, path);
  for (const auto *input : getTrueInputs(proto.graph()))
    inputs.push_back(getSignature(*input));
  for (const auto &output : proto.graph().output())
    outputs.push_back(getSignature(output));
}

Model::Model(const fs::path &path) {
  namingFile(path, [&] {
    contents = Impl::parse(path);
    contents->check();
  });
}

Model::Model(Model &&) noexcept = default;
Model::~Model() = default;

const fs::path &Model::path() const { return contents->path; }
const std::vector<Signature> &Model::inputs() const { return contents->inputs; }
const std::vector<Signature> &Model::outputs() const {
  return contents->outputs;
}

bool Model::hasTrainingGraph() const { return contents->training.has_value(); }

std::vector<fs::path> Model::files() const {
  std::vector<fs::path> files = contents->tensors.getSideFiles();
  files.insert(files.begin(), contents->path);
  if (contents->training)
    llvm::append_range(files, contents->training->files);
  return files;
}
