//===- DataFile.cpp - Named arrays in any supported format ----------------===//

#include "runtime/data/DataFile.h"

#include "runtime/data/Npy.h"
#include "runtime/data/Npz.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace demi {

static constexpr std::string_view howToSave =
    "\nnote: data is an .npz, a .safetensors file or a folder of .npy files, "
    "as from np.savez(\"data.npz\", x=x, labels=y)";

/// What a file is that demi knows but cannot read, with the way out. Empty for
/// any other file.
static std::string describeForeign(std::string_view start) {
  bool isZip = start.starts_with("PK");
  if (isZip && start.find("/data.pkl") != start.npos)
    return "this is a PyTorch .pt file, which is a pickle\n"
           "note: convert it: np.savez(\"data.npz\", **{name: tensor.numpy() "
           "for name, tensor in torch.load(path).items()})";
  if (isZip)
    return "";
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return "this is a pickle, such as a PyTorch .pt file, which demi never "
           "loads" +
           std::string(howToSave);
  if (start.starts_with("version https://git-lfs"))
    return "this is a Git LFS pointer, not the data\n"
           "note: fetch the data with 'git lfs pull'";
  if (start.starts_with("\x1f\x8b"))
    return "this is a gzip file\nnote: unpack it with gunzip";
  if (start.starts_with("\x89HDF"))
    return "this is an HDF5 file" + std::string(howToSave);
  if (start.starts_with("PAR1"))
    return "this is a Parquet file" + std::string(howToSave);

  bool isUtf16 = start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
  bool isText = std::ranges::none_of(start, [](unsigned char c) {
    return c < ' ' && c != '\t' && c != '\r' && c != '\n';
  });
  if (isText && start.find_first_not_of(" \t\r\n") == start.find('<'))
    return "this is an HTML page, not the data\nnote: download the file again";
  if (isText || isUtf16)
    return "this is a text file, such as a CSV\n"
           "note: convert it: t = np.loadtxt(path, delimiter=\",\", "
           "skiprows=1); np.savez(\"data.npz\", x=t[:, :-1], labels=t[:, -1])";
  return "";
}

DataFile::DataFile(fs::path path) : location(std::move(path)) {
  std::error_code error;
  if (fs::is_directory(location, error))
    openFolder();
  else
    openFile();
}

void DataFile::addNpyFile(const fs::path &file) {
  members.push_back(file);
  ArrayOrigin origin{file.string(), file.stem().string()};
  catalog[origin.name] = [=] {
    auto mapping = std::make_shared<const MappedFile>(file);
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
  std::string_view start = asText(file->bytes()).substr(0, 1024);
  if (start.starts_with(npyMagic))
    return addNpyFile(location);

  members.push_back(location);
  bool isSafetensors = looksLikeSafetensors(file->bytes());
  std::string foreign = isSafetensors ? "" : describeForeign(start);
  if (!foreign.empty())
    throw Error(escaped(location.string()) + ": " + foreign);
  if (!isSafetensors && start.starts_with("PK"))
    catalog = readNpz(location, file);
  else if (isSafetensors || location.extension() == ".safetensors")
    catalog = readSafetensors(location, file);
  else
    throw Error(escaped(location.string()) +
                ": the file is corrupt, or in no format that demi knows" +
                std::string(howToSave));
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
