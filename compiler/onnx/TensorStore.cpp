//===- TensorStore.cpp - The bytes of a model's tensors -------------------===//

#include "compiler/onnx/TensorStore.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/Support/FormatVariadic.h"

#include <bit>
#include <cstring>
#include <sys/mman.h>

using namespace demi;
using llvm::ArrayRef;
using llvm::formatv;
using onnx::TensorProto;
namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little,
              "ONNX's bytes are used as they are");

/// A sparse tensor's size is only a claim, so its dense form has a limit.
static constexpr uint64_t maxSparseBytes = uint64_t(1) << 30;

namespace {
struct TensorWalker {
  llvm::function_ref<void(TensorProto &, const std::string &)> dense;
  llvm::function_ref<void(onnx::SparseTensorProto &)> sparse;

  void walk(TensorProto &tensor, const std::string &owner) {
    dense(tensor, tensor.name().empty() ? owner : tensor.name());
  }
  void walk(onnx::SparseTensorProto &tensor, const std::string &owner) {
    walk(*tensor.mutable_values(), owner);
    walk(*tensor.mutable_indices(), tensor.values().name());
    if (sparse)
      sparse(tensor);
  }
  void walk(onnx::AttributeProto &attribute, const std::string &owner) {
    if (attribute.has_t())
      walk(*attribute.mutable_t(), owner);
    if (attribute.has_sparse_tensor())
      walk(*attribute.mutable_sparse_tensor(), owner);
    if (attribute.has_g())
      walk(*attribute.mutable_g(), owner);
    walkAll(attribute.mutable_tensors(), owner);
    walkAll(attribute.mutable_sparse_tensors(), owner);
    walkAll(attribute.mutable_graphs(), owner);
  }
  void walk(onnx::NodeProto &node, const std::string &) {
    walkAll(node.mutable_attribute(),
            node.output().empty() ? node.name() : node.output(0));
  }
  void walk(onnx::GraphProto &graph, const std::string &owner) {
    walkAll(graph.mutable_initializer(), owner);
    walkAll(graph.mutable_sparse_initializer(), owner);
    walkAll(graph.mutable_node(), owner);
  }
  void walk(onnx::FunctionProto &function, const std::string &) {
    walkAll(function.mutable_attribute_proto(), function.name());
    walkAll(function.mutable_node(), function.name());
  }
  void walk(onnx::TrainingInfoProto &training, const std::string &owner) {
    if (training.has_initialization())
      walk(*training.mutable_initialization(), owner);
    if (training.has_algorithm())
      walk(*training.mutable_algorithm(), owner);
  }
  void walkAll(auto *messages, const std::string &owner) {
    for (auto &message : *messages)
      walk(message, owner);
  }
};
} // namespace

void demi::forEachTensor(
    onnx::ModelProto &model,
    llvm::function_ref<void(TensorProto &, const std::string &)> dense,
    llvm::function_ref<void(onnx::SparseTensorProto &)> sparse) {
  TensorWalker walker{dense, sparse};
  walker.walk(*model.mutable_graph(), "");
  walker.walkAll(model.mutable_functions(), "");
  walker.walkAll(model.mutable_training_info(), "");
}

/// Zero for strings, and for types that are not known.
static unsigned getBitWidth(int dataType) {
  // In the order of `TensorProto.DataType`.
  static constexpr unsigned widths[] = {0, 32, 8,  8,  16, 16, 32,  64, 0,
                                        8, 16, 64, 32, 64, 64, 128, 16, 8,
                                        8, 8,  8,  4,  4,  4,  8,   2,  2};
  return dataType > 0 && dataType < std::ssize(widths) ? widths[dataType] : 0;
}

static uint64_t countElements(std::span<const int64_t> dims) {
  // Far below 2^63, so that a count of bits cannot overflow either.
  constexpr int64_t limit = int64_t(1) << 52;
  int64_t product = 1;
  for (int64_t dim : dims) {
    if (dim < 0)
      throw Error("has a negative dimension in its shape " + formatShape(dims));
    if (dim > limit / product)
      throw Error("has the shape " + formatShape(dims) +
                  ", whose size overflows");
    product *= std::max<int64_t>(dim, 1);
  }
  return llvm::is_contained(dims, 0) ? 0 : product;
}

static void checkLength(const TensorProto &tensor, uint64_t found,
                        uint64_t needed, const char *unit) {
  if (found != needed)
    throw Error(formatv("holds {0} {1} of data, but its shape {2} needs {3}",
                        found, unit, formatShape(tensor.dims()), needed)
                    .str());
}

static bool isWithin(const fs::path &file, const fs::path &folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Finds a side file without opening it. Download caches make the model and its
/// side file links into one folder of blobs, so that folder is trusted too.
static fs::path locate(const std::string &location, const fs::path &modelPath) {
  auto refuse = [&](const char *cause) {
    return Error("has its data in " + quoted(location) + ", which " + cause +
                 "\nnote: a side file must be a plain file in the model's "
                 "folder, or below it");
  };
  fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos)
    throw refuse("is not a file name");
  if (relative.is_absolute())
    throw refuse("is an absolute path");
  if (*relative.begin() == "..")
    throw refuse("is outside the model's folder");

  std::error_code error;
  fs::path folder = fs::canonical(fs::absolute(modelPath).parent_path(), error);
  fs::path targetFolder = fs::canonical(modelPath, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    folder = targetFolder;
    file = fs::canonical(folder / relative, error);
  }
  if (error)
    throw refuse("is missing");
  if (!isWithin(file, folder) && file.parent_path() != targetFolder)
    throw refuse("is a link that leads outside the model's folder");
  if (!fs::is_regular_file(file, error))
    throw refuse("is not a plain file");
  return file;
}

llvm::MutableArrayRef<char> TensorStore::allocateZeros(size_t size) {
  return copies.emplace_back(size);
}

ArrayRef<char> TensorStore::readExternal(const TensorProto &tensor, size_t size,
                                         const fs::path &modelPath) {
  std::string location;
  uint64_t offset = 0, length = size;
  for (const auto &entry : tensor.external_data()) {
    if (entry.key() == "location")
      location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length")
      continue;
    if (llvm::StringRef(entry.value())
            .getAsInteger(10, entry.key() == "offset" ? offset : length))
      throw Error("has the " + entry.key() + " " + quoted(entry.value()) +
                  " for its side file, which is not a count of bytes");
  }
  fs::path path = locate(location, modelPath);
  std::unique_ptr<llvm::MemoryBuffer> &file = sideFiles[path];
  if (!file) {
    auto opened = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
    if (!opened)
      throw Error("has its data in " + quoted(location) +
                  ", which cannot be read: " + opened.getError().message());
    file = std::move(*opened);
  }
  llvm::StringRef bytes = file->getBuffer();
  if (bytes.starts_with("version https://git-lfs") && bytes.size() < 1024)
    throw Error(
        "has its data in " + quoted(location) +
        ", which is a Git LFS pointer\nnote: 'git lfs pull' fetches the file");
  if (offset > bytes.size() || length > bytes.size() - offset)
    throw Error(formatv("needs {0} bytes at offset {1} of {2}, which is too "
                        "short: it has {3}",
                        length, offset, quoted(location), bytes.size())
                    .str());
  checkLength(tensor, length, size, ("bytes in " + quoted(location)).c_str());
  return {bytes.data() + offset, size};
}

ArrayRef<char> TensorStore::readFields(const TensorProto &tensor, size_t size) {
  // A field's items may be wider than the elements, one in each.
  auto take = [&](const auto &field, size_t width) -> ArrayRef<char> {
    checkLength(tensor, field.size(), size / width, "values");
    if (width == sizeof(field[0]))
      return {reinterpret_cast<const char *>(field.data()), size};
    llvm::MutableArrayRef<char> bytes = allocateZeros(size);
    for (int i = 0; i < field.size(); ++i)
      std::memcpy(&bytes[i * width], &field[i], width);
    return bytes;
  };
  size_t width = llvm::divideCeil(getBitWidth(tensor.data_type()), 8);
  switch (tensor.data_type()) {
  case TensorProto::FLOAT:
  case TensorProto::COMPLEX64:
    return take(tensor.float_data(), sizeof(float));
  case TensorProto::DOUBLE:
  case TensorProto::COMPLEX128:
    return take(tensor.double_data(), sizeof(double));
  case TensorProto::INT64:
    return take(tensor.int64_data(), width);
  case TensorProto::UINT32:
  case TensorProto::UINT64:
    return take(tensor.uint64_data(), width);
  default:
    return take(tensor.int32_data(), width);
  }
}

ArrayRef<char> TensorStore::read(const TensorProto &tensor,
                                 const fs::path &modelPath) {
  uint64_t count = countElements(tensor.dims());
  unsigned bits = getBitWidth(tensor.data_type());
  if (tensor.data_type() == TensorProto::UNDEFINED)
    throw Error("has no element type");
  if (bits == 0)
    return {};
  size_t size = llvm::divideCeil(count * bits, 8);
  ArrayRef<char> bytes;
  if (tensor.data_location() == TensorProto::EXTERNAL)
    bytes = readExternal(tensor, size, modelPath);
  else if (tensor.raw_data().empty())
    bytes = readFields(tensor, size);
  else
    bytes = {tensor.raw_data().data(), tensor.raw_data().size()};
  checkLength(tensor, bytes.size(), size, "bytes");

  if (llvm::isAddrAligned(llvm::Align(std::clamp(bits / 8, 1U, 8U)),
                          bytes.data()))
    return bytes;
  return copyOut(bytes);
}

/// The pages of a side file are given back as they are read, so that a model
/// whose tensors are all unaligned is not in memory twice.
ArrayRef<char> TensorStore::copyOut(ArrayRef<char> bytes) {
  constexpr size_t chunkBytes = size_t(16) << 20;
  auto holdsBytes = [&](const auto &file) {
    return file->getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap &&
           std::less_equal()(file->getBufferStart(), bytes.data()) &&
           std::less()(bytes.data(), file->getBufferEnd());
  };
  auto files = llvm::make_second_range(sideFiles);
  auto file = llvm::find_if(files, holdsBytes);
  std::vector<char> &copy = copies.emplace_back();
  copy.reserve(bytes.size());
  while (copy.size() < bytes.size()) {
    llvm::append_range(copy,
                       bytes.drop_front(copy.size()).take_front(chunkBytes));
    // LLVM's `dontNeedIfMmap` does nothing with glibc.
    if (file != files.end())
      madvise(const_cast<char *>((*file)->getBufferStart()),
              (*file)->getBufferSize(), MADV_DONTNEED);
  }
  return copy;
}

ArrayRef<char> TensorStore::densify(const onnx::SparseTensorProto &tensor) {
  uint64_t count = countElements(tensor.dims());
  size_t width = getBitWidth(tensor.values().data_type()) / 8;
  if (width == 0)
    return {};
  if (count * width > maxSparseBytes)
    throw Error("is sparse, and its shape " + formatShape(tensor.dims()) +
                " is past the limit of 1 GiB for those");

  ArrayRef<char> values = getBytes(tensor.values()),
                 raw = getBytes(tensor.indices());
  ArrayRef indices(reinterpret_cast<const int64_t *>(raw.data()),
                   raw.size() / sizeof(int64_t));
  // Each value has either one row-major position, or one index for each axis.
  llvm::SmallVector<int64_t> extents(tensor.dims().begin(),
                                     tensor.dims().end());
  if (tensor.indices().dims_size() == 1)
    extents.assign(1, count);
  if (tensor.indices().data_type() != TensorProto::INT64 ||
      indices.size() != values.size() / width * extents.size())
    throw Error("is sparse, and lacks an int64 index for each of its values");

  llvm::MutableArrayRef<char> bytes = allocateZeros(count * width);
  for (; !values.empty(); values = values.drop_front(width)) {
    int64_t position = 0;
    for (int64_t extent : extents) {
      int64_t index = indices.consume_front();
      if (index < 0 || index >= extent)
        throw Error("is sparse, and has an index outside its shape " +
                    formatShape(tensor.dims()));
      position = position * extent + index;
    }
    std::memcpy(&bytes[position * width], values.data(), width);
  }
  return bytes;
}

void TensorStore::load(onnx::ModelProto &model, const fs::path &modelPath) {
  auto keep = [&](const void *tensor, const std::string &name,
                  auto getContents) {
    try {
      contents[tensor] = getContents();
    } catch (const Error &error) {
      throw Error("tensor " + quoted(name) + " " + error.what());
    }
  };
  forEachTensor(
      model,
      [&](TensorProto &tensor, const std::string &name) {
        if (!isBorrowed(tensor))
          keep(&tensor, name, [&] { return read(tensor, modelPath); });
      },
      [&](onnx::SparseTensorProto &tensor) {
        keep(&tensor, tensor.values().name(), [&] { return densify(tensor); });
      });
}

std::vector<fs::path> TensorStore::getSideFiles() const {
  std::vector<fs::path> paths;
  for (const auto &[path, contents] : sideFiles)
    paths.push_back(path);
  return paths;
}
