//===- DataFile.cpp - Named arrays in any supported format ----------------===//

#include "runtime/data/DataFile.h"

#include "runtime/data/Conversion.h"
#include "runtime/data/Npy.h"
#include "runtime/data/Npz.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/CheckpointFile.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cctype>

namespace fs = std::filesystem;

namespace demi {

static constexpr std::string_view howToSave =
    "\nnote: data is an .npz, a .safetensors file or a folder of .npy files, "
    "as from np.savez(\"data.npz\", x=x, labels=y)";

static bool isZip(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with("PK\5\6");
}

static bool isText(std::string_view start) {
  bool isUtf16 = start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
  return isUtf16 || std::ranges::none_of(start, [](unsigned char c) {
           // DOS ends a file with 0x1a.
           return c < ' ' && !std::isspace(c) && c != 0x1a;
         });
}

static std::string describeText(std::string_view start) {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; start.starts_with(mark))
    start.remove_prefix(mark.size());
  size_t first = start.find_first_not_of(" \t\r\n");
  if (first == start.npos)
    return "the file is empty, but for blanks";
  if (start.starts_with("version https://git-lfs"))
    return "this is a Git LFS pointer, not the data\n"
           "note: fetch the data with 'git lfs pull'";
  if (start[first] == '<')
    return "this is an HTML page, not the data\nnote: download the file again";
  if (start[first] == '{' || start[first] == '[')
    return "this is a JSON file" + std::string(howToSave);
  return "this is a text file, such as a CSV\n"
         "note: convert it: t = np.loadtxt(path, delimiter=\",\", skiprows=1); "
         "np.savez(\"data.npz\", x=t[:, :-1], labels=t[:, -1])";
}

/// What a file is that demi knows but cannot read, with the way out. Empty for
/// any other file.
static std::string describeForeign(std::string_view file) {
  constexpr std::pair<std::string_view, std::string_view> signatures[] = {
      {"\x89HDF", "an HDF5 file"},
      {"PAR1", "a Parquet file"},
      {"ARROW1", "an Arrow file"},
      {"\xd0\xcf\x11\xe0", "an Office file, such as a spreadsheet"}};
  std::string_view start = file.substr(0, 1024);
  if (isZip(start) && start.find("/data.pkl") != start.npos)
    return "this is a PyTorch .pt file, which is a pickle\n"
           "note: convert it: np.savez(\"data.npz\", **{name: tensor.numpy() "
           "for name, tensor in torch.load(path).items()})";
  if (isZip(start) || start.starts_with(npyMagic))
    return "";
  if (npyMagic.starts_with(start) ||
      std::string_view("PK\3").starts_with(start))
    return "the file is truncated";
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return "this is a pickle, such as a PyTorch .pt file, which demi never "
           "loads" +
           std::string(howToSave);
  if (start.starts_with("\x1f\x8b"))
    return "this is a gzip file\nnote: unpack it with gunzip";
  if (isText(start))
    return describeText(start);
  for (auto [signature, format] : signatures)
    if (start.starts_with(signature))
      return "this is " + std::string(format) + std::string(howToSave);
  return "";
}

static void refuseIfForeign(const fs::path &path, const MappedFile &file) {
  std::string complaint = describeForeign(asText(file.bytes()));
  if (!complaint.empty())
    throw Error(escaped(path.string()) + ": " + complaint);
}

/// The weights that a checkpoint holds, less the rest of its run.
static Catalog readWeights(const fs::path &path,
                           const std::shared_ptr<const MappedFile> &file) {
  Checkpoint checkpoint = readCheckpoint(file->bytes(), path.string());
  MappedFile::evict(file->bytes());
  Catalog catalog;
  for (const Checkpoint::Tensor &tensor : checkpoint.tensors) {
    if (tensor.role != format::Role::Parameter &&
        tensor.role != format::Role::Statistic)
      continue;
    format::BufferT buffer;
    buffer.type = tensor.type;
    buffer.shape = tensor.shape;
    Array array = arrayOver(tensor.name, buffer, tensor.bytes);
    array.origin.file = path.string();
    array.owner = file;
    array.isMapped = true;
    array.checkedByteCount();
    catalog[tensor.name] = [array] { return array; };
  }
  return catalog;
}

static Catalog readCatalog(const fs::path &path,
                           const std::shared_ptr<const MappedFile> &file) {
  if (looksLikeCheckpoint(file->bytes()))
    return readWeights(path, file);
  if (looksLikeSafetensors(file->bytes()))
    return readSafetensors(path, file);
  refuseIfForeign(path, *file);
  if (isZip(asText(file->bytes())))
    return readNpz(path, file);
  // Its reader can say what is wrong with it.
  if (path.extension() == ".safetensors")
    return readSafetensors(path, file);
  throw Error(escaped(path.string()) +
              ": the file is corrupt, or in no format that demi knows" +
              std::string(howToSave));
}

DataFile::DataFile(fs::path path) : location(std::move(path)) {
  std::error_code error;
  if (fs::is_directory(location, error))
    openFolder();
  else
    openFile();
}

DataFile::DataFile(std::string name, std::span<const Array> arrays)
    : location(std::move(name)) {
  for (const Array &array : arrays) {
    array.checkSize();
    if (!catalog.try_emplace(array.origin.name, [array] { return array; })
             .second)
      array.origin.refuse("is given twice");
  }
}

void DataFile::addNpyFile(const fs::path &file) {
  members.push_back(file);
  ArrayOrigin origin{file.string(), file.stem().string()};
  catalog[origin.name] = [=] {
    auto mapping = std::make_shared<const MappedFile>(file);
    refuseIfForeign(file, *mapping);
    Array array = parseNpy(origin, mapping->bytes());
    array.owner = mapping;
    array.isMapped = true;
    return array;
  };
}

void DataFile::openFolder() {
  std::error_code error;
  for (fs::directory_iterator entry(location, error), end;
       !error && entry != end; entry.increment(error)) {
    // macOS keeps each file's attributes in a twin that starts with "._".
    if (entry->path().extension() == ".npy" &&
        !entry->path().filename().string().starts_with("._"))
      addNpyFile(entry->path());
  }
  if (error)
    throw Error(escaped(location.string()) +
                ": cannot read the folder: " + error.message());
}

void DataFile::openFile() {
  auto file = std::make_shared<const MappedFile>(location);
  if (asText(file->bytes()).starts_with(npyMagic))
    return addNpyFile(location);

  members.push_back(location);
  catalog = readCatalog(location, file);
}

std::vector<const Array *>
DataFile::require(const std::vector<std::string> &names) {
  std::vector<std::string> missing;
  for (const std::string &name : names)
    if (!contains(name))
      missing.push_back(name);
  if (!missing.empty() && catalog.empty())
    throw Error(
        escaped(location.string()) +
        ": the data is empty: it holds no arrays, and the model wants " +
        formatNames(names) + std::string(howToSave));
  if (!missing.empty())
    throw Error(
        escaped(location.string()) + ": " +
        (missing.size() == 1 ? "array " + formatNames(missing) + " is"
                             : "arrays " + formatNames(missing) + " are") +
        " missing\nnote: the data holds " + formatNames(namesOtherThan({})) +
        "; the model wants " + formatNames(names));

  std::vector<const Array *> arrays;
  for (const std::string &name : names) {
    if (!loaded.contains(name))
      loaded.emplace(name, catalog.at(name)());
    arrays.push_back(&loaded.at(name));
  }
  return arrays;
}

std::vector<std::string>
DataFile::namesOtherThan(const std::vector<std::string> &names) const {
  std::vector<std::string> others;
  for (const auto &[name, read] : catalog)
    if (std::ranges::find(names, name) == names.end())
      others.push_back(name);
  return others;
}

std::string formatNames(const std::vector<std::string> &names) {
  constexpr size_t limit = 32;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), limit); ++i) {
    if (i > 0)
      text += i + 1 == names.size() ? " and " : ", ";
    text += quoted(names[i]);
  }
  if (names.size() > limit)
    text += " and " + std::to_string(names.size() - limit) + " more";
  return text;
}

} // namespace demi
